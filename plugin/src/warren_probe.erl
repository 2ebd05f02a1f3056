%% Determines whether Pause mode can run. Changes nothing in the broker, and calls no other
%% module of the plugin, because it is the only one that is loaded for a probe.
-module(warren_probe).

-export([probe_cluster/2, list_required_functions/1, is_exported/1, is_pausable/1, has_channels/1]).

%% Returns a JSON object. `Functions' come from list_required_functions/1.
-spec probe_cluster([mfa()], [{module(), binary()}]) -> iodata().
probe_cluster(Functions, Beams) ->
    Nodes = rabbit_nodes:list_running(),
    Reports = [erpc:call(Node, fun() -> probe_node(Functions, Beams) end, 15_000) || Node <- Nodes],
    rabbit_json:encode(#{nodes => Reports}).

probe_node(Functions, Beams) ->
    %% Validates the object code for this node's Erlang version, without loading it.
    {ok, _} = code:prepare_loading([{Module, "", Beam} || {Module, Beam} <- Beams]),
    Connections = [maps:from_list(Info) || {_, Info} <- ets:tab2list(connection_created)],
    true = is_integer(ets:info(channel_created, size)),
    #{
        name => node(),
        missingFunctions => [
            iolist_to_binary(io_lib:format("~s:~s/~b", tuple_to_list(Function)))
         || Function <- Functions, not is_exported(Function)
        ],
        unpausableClients => lists:usort([
            #{vhost => Vhost, protocol => format_protocol(Protocol)}
         || #{vhost := Vhost, protocol := Protocol} = Info <- Connections, not is_pausable(Info)
        ])
    }.

%% Returns every function outside the plugin that the abstract `Forms' call as M:F(...) or
%% reference as `fun M:F/A'. The plugin names broker functions in no other way.
-spec list_required_functions([erl_parse:abstract_form()]) -> [mfa()].
list_required_functions(Forms) ->
    OwnModules = [Module || {attribute, _, module, Module} <- Forms],
    [
        Function
     || {Module, _, _} = Function <- lists:usort(find_references(Forms)), not lists:member(Module, OwnModules)
    ].

find_references({call, _, {remote, _, {atom, _, Module}, {atom, _, Name}}, Arguments}) ->
    [{Module, Name, length(Arguments)} | find_references(Arguments)];
find_references({function, {atom, _, Module}, {atom, _, Name}, {integer, _, Arity}}) ->
    [{Module, Name, Arity}];
find_references(Form) when is_tuple(Form) ->
    find_references(tuple_to_list(Form));
find_references(Forms) when is_list(Forms) ->
    lists:flatmap(fun find_references/1, Forms);
find_references(_) ->
    [].

-spec is_exported(mfa()) -> boolean().
is_exported({Module, Name, Arity}) ->
    code:ensure_loaded(Module),
    erlang:function_exported(Module, Name, Arity).

%% Returns false for a connection that can publish to a queue by name without passing through the
%% interceptor: AMQP 1.0, and STOMP where it has no channels (from RabbitMQ 4.4).
-spec is_pausable(ConnectionInfo :: map()) -> boolean().
is_pausable(#{protocol := {1, 0}}) -> false;
is_pausable(#{protocol := {'AMQP', "1.0"}}) -> false;
is_pausable(#{protocol := {Name, _}} = Info) when Name =:= 'STOMP'; Name =:= 'Web STOMP' -> has_channels(Info);
is_pausable(_) -> true.

%% Returns whether the connection publishes through AMQP 0-9-1 channel processes.
-spec has_channels(ConnectionInfo :: map()) -> boolean().
has_channels(#{type := direct}) -> true;
has_channels(#{protocol := {0, 9, 1}}) -> true;
has_channels(_) -> false.

format_protocol({Name, _}) when Name =:= 1; Name =:= 'AMQP' -> <<"AMQP 1.0">>;
format_protocol({Name, _}) -> atom_to_binary(Name).
