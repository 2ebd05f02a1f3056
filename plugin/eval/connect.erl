%% Runs in the Erlang VM that `rabbitmqctl' starts, before rabbitmqctl's own code. Connects to the
%% container's node, and evaluates there the base64-encoded expressions on the first line of input.
#{nodename := Node, split_nodename := {_, Host}, nodename_type := NameDomain, erlang_cookie := Cookie} =
    rabbit_env:get_context(),
try
    OwnName = list_to_atom("warren" ++ os:getpid() ++ "@" ++ Host),
    {ok, _} = net_kernel:start(OwnName, #{name_domain => NameDomain, dist_listen => false}),
    [erlang:set_cookie(Cookie) || Cookie =/= undefined],
    {ok, Tokens, _} = erl_scan:string(base64:decode_to_string(io:get_line(""))),
    {ok, Expressions} = erl_parse:parse_exprs(Tokens),
    erpc:call(Node, fun() -> erl_eval:exprs(Expressions, []), ok end),
    halt()
catch
    _:Reason ->
        io:format(standard_error, "node ~s: ~0P~n", [Node, Reason, 40]),
        halt(1)
end.
