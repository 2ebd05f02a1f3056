%% Counts messages, and deletes and declares queues, exchanges and bindings.
%% Objects arrive as decoded JSON, in the form of topology/model/objects.ts.
-module(warren_objects).

-export([
    to_resource/3,
    get_queue/2,
    count_messages/3,
    flush_enqueues/2,
    list_processes/2,
    swap_queue/2,
    flush_quorum_registry/2,
    replace_exchange/2,
    add_binding/2
]).

-spec to_resource(queue | exchange, binary(), warren_server:context()) -> tuple().
to_resource(Kind, Name, #{vhost := Vhost}) ->
    rabbit_misc:r(Vhost, Kind, Name).

%% Returns the exact current count, summed over the queues. `total' includes ready,
%% unacknowledged and delayed messages, and dead letters that await their destination's confirm.
%% `unreadable' is the last two.
-spec count_messages(total | unacknowledged | unreadable, [binary()], warren_server:context()) ->
    non_neg_integer().
count_messages(State, QueueNames, Context) ->
    lists:sum([count_queue_messages(State, get_queue(Name, Context)) || Name <- QueueNames]).

count_queue_messages(State, Queue) ->
    case amqqueue:get_pid(Queue) of
        Pid when is_pid(Pid) -> count_classic_messages(State, Queue);
        Leader -> count_quorum_messages(State, Leader)
    end.

count_classic_messages(total, Queue) -> get_queue_info(messages, Queue);
count_classic_messages(unacknowledged, Queue) -> get_queue_info(messages_unacknowledged, Queue);
count_classic_messages(unreadable, _Queue) -> 0.

count_quorum_messages(total, Leader) ->
    query_leader(Leader, fun rabbit_fifo:query_messages_total/1);
count_quorum_messages(unacknowledged, Leader) ->
    query_leader(Leader, fun rabbit_fifo:query_messages_checked_out/1);
count_quorum_messages(unreadable, Leader) ->
    %% The first key exists from RabbitMQ 4.3.
    Keys = [num_delayed_messages, num_discarded, num_discard_checked_out],
    lists:sum(maps:values(maps:with(Keys, query_leader(Leader, fun rabbit_fifo:overview/1)))).

%% Waits until a quorum queue has applied the dead letters that it has received. They are unconfirmed
%% low-priority commands, which a query overtakes, so this appends one that changes nothing.
-spec flush_enqueues(binary(), warren_server:context()) -> ok.
flush_enqueues(QueueName, Context) ->
    case amqqueue:get_pid(get_queue(QueueName, Context)) of
        Pid when is_pid(Pid) ->
            ok;
        Server ->
            {ok, _Members, Leader} = ra:members(Server, 30_000),
            ok = ra:pipeline_command(Leader, rabbit_fifo:make_garbage_collection(), 0, low),
            receive
                {'$gen_cast', {queue_event, _, {_, {applied, _}}}} -> ok
            after 30_000 -> error({flush_timeout, QueueName})
            end
    end.

%% Only {Module, Function, Arguments} works with every Ra version. The parameter is an external
%% fun so that warren_probe finds the reference.
query_leader(Leader, Fun) ->
    {module, Module} = erlang:fun_info(Fun, module),
    {name, Function} = erlang:fun_info(Fun, name),
    {ok, Result, _} = ra:consistent_query(Leader, {Module, Function, []}, 30_000),
    Result.

get_queue_info(Item, Queue) ->
    [{Item, Value}] = rabbit_amqqueue:info(Queue, [Item]),
    Value.

-spec get_queue(binary(), warren_server:context()) -> tuple().
get_queue(Name, Context) ->
    {ok, Queue} = rabbit_amqqueue:lookup(to_resource(queue, Name, Context)),
    Queue.

%% Returns a classic queue's process, or a quorum queue's registered name on each running node.
-spec list_processes(binary(), warren_server:context()) -> [pid() | {atom(), node()}].
list_processes(QueueName, Context) ->
    case [amqqueue:get_pid(Queue) || {ok, Queue} <- [rabbit_amqqueue:lookup(to_resource(queue, QueueName, Context))]] of
        [{Name, _LeaderNode}] -> [{Name, Node} || Node <- rabbit_nodes:list_running()];
        Pids -> Pids
    end.

%% Deletes the queue `name' and the temporary policy `policy', then declares the queue `to'.
%% The last two are optional. Returns the event that tells a channel of the deletion.
-spec swap_queue(map(), warren_server:context()) -> {Resource :: tuple(), Event :: tuple()}.
swap_queue(#{<<"name">> := Name} = Swap, #{vhost := Vhost, user := User} = Context) ->
    Queue = get_queue(Name, Context),
    Processes = list_processes(Name, Context),
    delete_queue(Queue, Context),
    %% The deletion returns while replicas are still terminating, and their names are still taken.
    [
        error({queue_process_still_running, Process})
     || Process <- Processes, warren_process:wait_for_exit(Process, 30_000) =:= timeout
    ],
    [rabbit_policy:delete(Vhost, Policy, User) || #{<<"policy">> := Policy} <- [Swap]],
    [declare_queue(Definition, Context) || #{<<"to">> := Definition} <- [Swap]],
    {to_resource(queue, Name, Context), build_deletion_event(amqqueue:get_pid(Queue))}.

build_deletion_event(Pid) when is_pid(Pid) -> {down, Pid, normal};
build_deletion_event(Leader) -> {Leader, {machine, eol}}.

%% Declares and deletes a quorum queue, which writes Ra's name registry to disk. Until then, a
%% crash loses a newly declared quorum queue with its confirmed messages.
-spec flush_quorum_registry(map() | null, warren_server:context()) -> ok.
flush_quorum_registry(null, _Context) ->
    ok;
flush_quorum_registry(Definition, Context) ->
    delete_queue(declare_queue(Definition, Context), Context).

delete_queue(Queue, #{user := User}) ->
    {ok, _} = rabbit_amqqueue:delete(Queue, false, false, User),
    ok.

declare_queue(Definition, #{user := User} = Context) ->
    #{
        <<"name">> := Name,
        <<"type">> := Type,
        <<"durable">> := Durable,
        <<"autoDelete">> := AutoDelete,
        <<"arguments">> := Arguments
    } = Definition,
    Table = rabbit_misc:to_amqp_table(Arguments#{<<"x-queue-type">> => Type}),
    {_, Queue} = rabbit_amqqueue:declare(to_resource(queue, Name, Context), Durable, AutoDelete, Table, none, User),
    true = amqqueue:is_amqqueue(Queue),
    Queue.

-spec replace_exchange(map(), warren_server:context()) -> ok.
replace_exchange(Definition, #{user := User} = Context) ->
    #{
        <<"name">> := Name,
        <<"type">> := Type,
        <<"durable">> := Durable,
        <<"internal">> := Internal,
        <<"autoDelete">> := AutoDelete,
        <<"arguments">> := Arguments
    } = Definition,
    Resource = to_resource(exchange, Name, Context),
    Table = rabbit_misc:to_amqp_table(Arguments),
    rabbit_exchange:delete(Resource, false, User),
    rabbit_exchange:declare(Resource, rabbit_exchange:check_type(Type), Durable, AutoDelete, Internal, Table, User),
    {ok, _} = rabbit_exchange:lookup(Resource),
    ok.

%% Skips a binding whose source or destination no longer exists. The management API lists a void
%% argument as the string "undefined", so such a binding is added with both values.
-spec add_binding(map(), warren_server:context()) -> list().
add_binding(Definition, #{user := User} = Context) ->
    #{
        <<"source">> := SourceName,
        <<"key">> := RoutingKey,
        <<"destinationType">> := DestinationType,
        <<"destination">> := DestinationName,
        <<"arguments">> := Arguments
    } = Definition,
    Source = to_resource(exchange, SourceName, Context),
    Destination = to_resource(binary_to_atom(DestinationType), DestinationName, Context),
    ListedTable = rabbit_misc:to_amqp_table(Arguments),
    [
        case rabbit_binding:add({binding, Source, RoutingKey, Destination, Table}, User) of
            ok -> ok;
            {error, {resources_missing, _}} -> ok
        end
     || Table <- lists:usort([ListedTable, lists:map(fun to_void_field/1, ListedTable)])
    ].

to_void_field({Name, _Type, <<"undefined">>}) -> {Name, void, undefined};
to_void_field(Field) -> Field.
