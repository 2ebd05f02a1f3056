%% Runs in the broker. Reads the plugin's sources from the first line of input, compiles them
%% unless this node has cached the result, and then runs `Action': <<"probe">> or <<"serve">>.
Io = group_leader(),
%% Processes spawned from here, such as new queues, must outlive the caller's I/O server.
group_leader(whereis(init), self()),
Line = io:get_line(Io, ""),
BuildId = "warren-" ++ integer_to_list(erlang:crc32(Line)),

ParseModule = fun(Source) ->
    {ok, Tokens, _} = erl_scan:string(unicode:characters_to_list(Source)),
    GroupByForm = fun
        ({dot, _} = Dot, Groups) -> [[Dot] | Groups];
        (Token, [Group | Groups]) -> [[Token | Group] | Groups]
    end,
    lists:map(
        fun(Group) ->
            {ok, Form} = erl_parse:parse_form(Group),
            Form
        end,
        lists:foldr(GroupByForm, [], Tokens)
    )
end,

CompileModules = fun(Modules) ->
    application:load(compiler),
    code:ensure_modules_loaded(element(2, application:get_key(compiler, modules))),
    %% Optimization takes most of the compile time, and this code does not need it.
    Options = [return_errors, no_ssa_opt, no_copt, no_postopt],
    lists:map(
        fun(Request) ->
            {ok, Module, Beam} = erpc:receive_response(Request),
            {Module, Beam}
        end,
        [erpc:send_request(node(), compile, forms, [Forms, Options]) || Forms <- Modules]
    )
end,

%% The build's ID is loaded as the file name, which shows whether a node has this build.
LoadModule = fun({Module, Beam}) ->
    [
        {module, Module} = erpc:call(Node, code, load_binary, [Module, BuildId, Beam])
     || Node <- rabbit_nodes:list_running(),
        erpc:call(Node, code, is_loaded, [Module]) =/= {file, BuildId}
    ]
end,

{_, Beams, Functions} =
    case application:get_env(warren, build) of
        {ok, {BuildId, _, _} = CachedBuild} ->
            CachedBuild;
        _ ->
            ParsedModules = lists:map(ParseModule, rabbit_json:decode(base64:decode(Line))),
            NewBeams = CompileModules(ParsedModules),
            LoadModule(lists:keyfind(warren_probe, 1, NewBeams)),
            NewBuild = {BuildId, NewBeams, warren_probe:list_required_functions(lists:append(ParsedModules))},
            application:set_env(warren, build, NewBuild),
            NewBuild
    end,

case Action of
    <<"probe">> ->
        %% The other modules are not replaced: a rebuild by another build may be using them.
        LoadModule(lists:keyfind(warren_probe, 1, Beams)),
        io:format(Io, "warren ~ts~n", [warren_probe:probe_cluster(Functions, Beams)]);
    <<"serve">> ->
        lists:foreach(LoadModule, Beams),
        warren_server:serve(Io)
end.
