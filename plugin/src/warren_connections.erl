%% Lists, pauses and closes the client connections of a vhost.
-module(warren_connections).

-export([
    list_clients/2,
    pause_all/1,
    resume_all/0,
    list_dependent_queues/2,
    close_matching/2,
    kill_all/1,
    with_vhost_closed/2
]).

%% Returns the vhost's rows of a core metrics table from every running node, except those of
%% Warren's own user. A connection or channel inserts its row itself before it accepts a
%% publish, whether or not management statistics are enabled.
-spec list_clients(connection_created | channel_created, warren_server:context()) -> [{pid(), map()}].
list_clients(Table, Context) ->
    select_clients(lists:append(warren_process:call_on_nodes(fun ets:tab2list/1, [Table])), Context).

select_clients(Rows, #{vhost := Vhost, user := OwnUser}) ->
    [
        {Pid, maps:from_list(Info)}
     || {Pid, Info} <- Rows,
        proplists:get_value(vhost, Info) =:= Vhost,
        proplists:get_value(user, Info) =/= OwnUser
    ].

%% Stops accepting connections, and suspends the reader of every AMQP 0-9-1 connection.
-spec pause_all(warren_server:context()) -> list().
pause_all(Context) ->
    Server = self(),
    warren_process:add_resources(acceptor_suspenders, [
        spawn(Node, fun() -> suspend_acceptors(Server) end)
     || Node <- rabbit_nodes:list_running()
    ]),
    Readers = [
        Pid
     || {Pid, #{type := network, protocol := {0, 9, 1}}} <- list_clients(connection_created, Context)
    ],
    warren_process:add_resources(readers, Readers),
    warren_process:suspend_all(Readers).

-spec resume_all() -> ok.
resume_all() ->
    warren_process:resume_all(warren_process:take_resources(readers)),
    lists:foreach(fun(Pid) -> exit(Pid, kill) end, warren_process:take_resources(acceptor_suspenders)).

%% New connections then wait in the kernel's listen backlog, where max-connections cannot refuse
%% them. The runtime resumes the acceptors when the calling process exits.
suspend_acceptors(Server) ->
    [
        erlang:suspend_process(Acceptor)
     || #{protocol := rabbit_connection_sup, pid := Listener} <- maps:values(ranch:info()),
        {ranch_acceptors_sup, Supervisor, _, _} <- supervisor:which_children(Listener),
        {_, Acceptor, _, _} <- supervisor:which_children(Supervisor)
    ],
    warren_process:wait_for_exit(Server).

%% Returns the names of the exclusive and auto-delete queues that close_matching/2 would delete.
-spec list_dependent_queues(fun((pid(), map()) -> boolean()), warren_server:context()) -> [binary()].
list_dependent_queues(Predicate, #{vhost := Vhost} = Context) ->
    Connections = list_clients(connection_created, Context),
    Closing = [Pid || {Pid, Info} <- Connections, Predicate(Pid, Info)],
    %% A consumer's process is its channel or, in MQTT, its connection.
    RemainingConsumers =
        ([Pid || {Pid, _} <- Connections] -- Closing) ++
            [Pid || {Pid, #{connection := Owner}} <- list_clients(channel_created, Context), not lists:member(Owner, Closing)],
    [
        element(4, amqqueue:get_name(Queue))
     || Closing =/= [],
        Queue <- rabbit_amqqueue:list(Vhost),
        amqqueue:get_type(Queue) =:= rabbit_classic_queue,
        lists:member(amqqueue:get_exclusive_owner(Queue), Closing) orelse loses_last_consumer(Queue, RemainingConsumers)
    ].

loses_last_consumer(Queue, RemainingConsumers) ->
    Pids = [element(1, Consumer) || amqqueue:is_auto_delete(Queue), Consumer <- rabbit_amqqueue:consumers(Queue)],
    Pids =/= [] andalso not lists:any(fun(Pid) -> lists:member(Pid, RemainingConsumers) end, Pids).

%% Closes the connections that satisfy `Predicate', and returns their number.
-spec close_matching(fun((pid(), map()) -> boolean()), warren_server:context()) -> non_neg_integer().
close_matching(Predicate, Context) ->
    Connections = [{Pid, Info} || {Pid, Info} <- list_clients(connection_created, Context), Predicate(Pid, Info)],
    warren_process:map_parallel(
        fun({Pid, Info}) ->
            warren_process:ignore_errors(fun() ->
                close_connection(Pid, Info, "Warren is changing this vhost")
            end)
        end,
        Connections
    ),
    length(Connections).

close_connection(Pid, #{type := direct}, Explanation) ->
    ConnectionForced = 320,
    amqp_direct_connection:server_close(Pid, ConnectionForced, Explanation);
close_connection(Pid, #{protocol := {Name, _Version}}, Explanation) when not is_integer(Name) ->
    Pid ! {shutdown, Explanation},
    warren_process:wait_for_exit(Pid, 1_000);
close_connection(Pid, _Info, Explanation) ->
    rabbit_networking:close_connection(Pid, Explanation).

%% Kills the vhost's connections on every node that responds.
-spec kill_all(warren_server:context()) -> list().
kill_all(Context) ->
    [
        exit(Pid, kill)
     || {ok, Rows} <- warren_process:try_on_nodes(fun ets:tab2list/1, [connection_created]),
        {Pid, _} <- select_clients(Rows, Context)
    ].

%% Runs `Fun' with max-connections set to 0. The limit is persistent, so after a broker crash no
%% client can publish to a missing queue. If `Fun' raises, the limit stays until recovery.
-spec with_vhost_closed(fun(() -> Result), warren_server:context()) -> Result.
with_vhost_closed(Fun, #{connection_limit := PreviousLimit} = Context) ->
    ok = set_connection_limit(0, Context),
    try Fun() of
        Result ->
            ok = set_connection_limit(PreviousLimit, Context),
            Result
    catch
        Class:Reason:Stacktrace ->
            kill_all(Context),
            erlang:raise(Class, Reason, Stacktrace)
    end.

set_connection_limit(null, #{vhost := Vhost, user := User}) ->
    rabbit_vhost_limit:clear_limit(Vhost, <<"max-connections">>, User);
set_connection_limit(Limit, #{vhost := Vhost, user := User}) ->
    rabbit_vhost_limit:update_limit(Vhost, <<"max-connections">>, Limit, User).
