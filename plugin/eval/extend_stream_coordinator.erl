%% Returns whether the stream coordinator runs on every node. It also asks the coordinator to add the next node,
%% which by itself it does only every 30 s.
Servers = [{rabbit_stream_coordinator, Node} || Node <- rabbit_nodes:list_running()],
case ra:members(Servers) of
    {ok, Members, Leader} ->
        ra:cast_aux_command(Leader, maybe_resize_coordinator_cluster),
        Servers -- Members =:= [];
    _ -> false
end.
