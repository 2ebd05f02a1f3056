%% The agent of Pause mode: executes one JSON command per line of input.
%%
%% The agent releases every client when its input ends, after 30 s without input, or when a
%% pause lasts 60 s. Each step during which a queue or exchange is missing is a single command,
%% so that the exit of the calling process cannot interrupt it.
-module(warren_server).

-export([serve/1]).
-export_type([context/0]).

%% `user' is Warren's own user, whose connections are never paused or closed.
%% `connection_limit' is the vhost's max-connections before the rebuild.
-type context() :: #{vhost := binary(), user := binary(), connection_limit := integer() | null}.

%% Serves the commands read from `Io', each a base64-encoded JSON array [Name | Arguments].
%% Each reply is base64-encoded JSON too.
-spec serve(pid()) -> ok.
serve(Io) ->
    Server = self(),
    spawn(fun() -> read_commands(Io, Server) end),
    try
        handle_commands(Io, undefined)
    after
        release_clients()
    end.

read_commands(Io, Server) ->
    case io:get_line(Io, "") of
        Line when is_list(Line); is_binary(Line) ->
            Server ! {command, rabbit_json:decode(base64:decode(Line))},
            read_commands(Io, Server);
        _ ->
            Server ! stop
    end.

handle_commands(Io, Context) ->
    receive
        {command, [<<"heartbeat">>]} ->
            handle_commands(Io, Context);
        {command, [<<"start">>, Vhost, User, Limit]} ->
            NewContext = #{vhost => Vhost, user => User, connection_limit => Limit},
            send_reply(Io, start_watchdogs(NewContext)),
            handle_commands(Io, NewContext);
        {command, [Name | Arguments]} ->
            send_reply(Io, run_command(binary_to_atom(Name), Arguments, Context)),
            handle_commands(Io, Context);
        stop ->
            ok
    after 30_000 ->
        ok
    end.

send_reply(Io, Reply) ->
    io:format(Io, "warren ~s~n", [base64:encode(iolist_to_binary(rabbit_json:encode(Reply)))]).

-spec run_command(atom(), list(), context()) -> non_neg_integer() | map().
run_command(pause, [], Context) ->
    warren_process:add_resources(timers, [erlang:send_after(60_000, self(), stop)]),
    warren_connections:pause_all(Context),
    warren_channels:wait_for_confirms(Context),
    0;
run_command(resume, [], _Context) ->
    resume_clients(),
    0;
run_command(seal_queues, [Diversions], Context) ->
    warren_interceptor:install(Diversions, Context),
    warren_consumers:detach_all(maps:keys(Diversions), Context),
    0;
run_command(unseal_queues, [], _Context) ->
    warren_interceptor:uninstall(),
    0;
run_command(count_messages, [State, QueueNames], Context) ->
    warren_objects:count_messages(binary_to_atom(State), QueueNames, Context);
run_command(redirect_transactions, [Targets], Context) ->
    warren_transactions:redirect_all(Targets, Context);
run_command(suspend_sources, [SourceNames, DestinationNames], Context) ->
    warren_dead_letters:suspend_sources(SourceNames, Context),
    warren_process:map_parallel(fun(Name) -> warren_objects:flush_enqueues(Name, Context) end, DestinationNames),
    0;
run_command(count_dependent_messages, [Selector], Context) ->
    Names = warren_connections:list_dependent_queues(select_connections(Selector, Context), Context),
    maps:from_list([{Name, warren_objects:count_messages(total, [Name], Context)} || Name <- Names]);
run_command(close_connections, [Selector], Context) ->
    close_connections(Selector, Context);
run_command(swap_queues, [Swaps, FlushQueue], Context) ->
    warren_connections:with_vhost_closed(fun() -> swap_queues(Swaps, FlushQueue, Context) end, Context);
run_command(replace_exchanges, [Exchanges, Bindings, SourceQueueNames], Context) ->
    %% A shovel's or a federation link's channel has no reader, so a pause does not stop it.
    Publishers = warren_channels:list_pids(Context),
    warren_process:suspend_all(Publishers),
    try
        warren_dead_letters:suspend_sources(SourceQueueNames, Context),
        warren_connections:with_vhost_closed(
            fun() -> replace_exchanges(Exchanges, Bindings, Context) end, Context
        )
    after
        warren_process:resume_all(Publishers)
    end.

close_connections(Selector, Context) ->
    warren_connections:close_matching(select_connections(Selector, Context), Context).

%% Returns a predicate on a connection's pid and metrics.
select_connections(<<"unpausable">>, _Context) ->
    fun(_Pid, Info) -> not warren_probe:is_pausable(Info) end;
select_connections(<<"channelless">>, _Context) ->
    fun(_Pid, Info) -> not warren_probe:has_channels(Info) end;
select_connections(#{<<"unacknowledged">> := QueueNames}, Context) ->
    Queues = [
        warren_objects:to_resource(queue, Name, Context)
     || Name <- QueueNames, warren_objects:count_messages(unacknowledged, [Name], Context) > 0
    ],
    Pids = warren_channels:find_unacknowledged_connections(Queues, Context),
    fun(Pid, _Info) -> lists:member(Pid, Pids) end.

%% Returns the number of messages in the queues. Deletes nothing unless that is 0.
swap_queues(Swaps, FlushQueue, Context) ->
    close_connections(<<"unpausable">>, Context),
    case warren_objects:count_messages(total, [Name || #{<<"name">> := Name} <- Swaps], Context) of
        0 ->
            Events = warren_process:map_parallel(
                fun(Swap) -> warren_objects:swap_queue(Swap, Context) end, Swaps
            ),
            warren_objects:flush_quorum_registry(FlushQueue, Context),
            warren_dead_letters:resume_sources(),
            warren_channels:notify_deleted_queues(maps:from_list(Events), Context),
            warren_consumers:reattach_all([Name || #{<<"name">> := Name, <<"cancelsConsumers">> := true} <- Swaps]),
            0;
        MessageCount ->
            MessageCount
    end.

replace_exchanges(Exchanges, Bindings, Context) ->
    close_connections(<<"channelless">>, Context),
    timer:sleep(20),
    lists:foreach(fun(Exchange) -> warren_objects:replace_exchange(Exchange, Context) end, Exchanges),
    warren_process:map_parallel(fun(Binding) -> warren_objects:add_binding(Binding, Context) end, Bindings),
    %% Other nodes apply a binding change asynchronously.
    case rabbit_nodes:list_running() of
        [_] -> ok;
        _ -> timer:sleep(100)
    end,
    0.

resume_clients() ->
    warren_dead_letters:resume_sources(),
    warren_connections:resume_all(),
    lists:foreach(fun erlang:cancel_timer/1, warren_process:take_resources(timers)).

release_clients() ->
    warren_process:ignore_errors(fun() -> warren_consumers:reattach_all([]) end),
    warren_process:ignore_errors(fun warren_interceptor:uninstall/0),
    resume_clients().

%% If this node fails, nothing can resume the clients of the other nodes, so a process on each
%% of them kills those connections and the clients reconnect. Returns the number of nodes.
start_watchdogs(Context) ->
    Server = self(),
    Nodes = rabbit_nodes:list_running(),
    [spawn(Node, fun() -> run_watchdog(Server, Context) end) || Node <- Nodes, Node =/= node()],
    length(Nodes).

run_watchdog(Server, Context) ->
    case warren_process:wait_for_exit(Server) of
        noconnection ->
            warren_connections:kill_all(Context),
            warren_interceptor:unregister_interceptor();
        _ ->
            ok
    end.
