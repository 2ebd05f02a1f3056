%% Redirects the uncommitted messages of open transactions.
%%
%% A channel routes a message at basic.publish and delivers it at tx.commit. If its queue is deleted
%% in between, the commit fails, or succeeds without delivering the message.
-module(warren_transactions).

-export([redirect_all/2]).

%% Makes every uncommitted message that was routed to a key of `Targets' go to the queue that its
%% value names. Clients must be paused. Returns the number of open transactions.
-spec redirect_all(#{binary() => binary()}, warren_server:context()) -> non_neg_integer().
redirect_all(Targets, Context) ->
    Queues = maps:map(fun(_Name, Target) -> warren_objects:get_queue(Target, Context) end, Targets),
    lists:sum(
        warren_process:map_parallel(
            fun(Channel) -> redirect_channel(Channel, Queues) end, warren_channels:list_pids(Context)
        )
    ).

redirect_channel(Channel, Queues) ->
    case warren_channels:get_info(Channel, [messages_uncommitted]) of
        [{_, Count}] when Count > 0 ->
            warren_process:ignore_exited(fun() ->
                sys:replace_state(Channel, fun(State) -> redirect_state(State, Queues) end, 30_000)
            end),
            1;
        _ ->
            0
    end.

%% The records' layouts differ between versions, so their fields are found by shape. An unknown
%% layout raises, which leaves the channel unchanged and stops the agent.
redirect_state(ServerState, Queues) ->
    update_field(
        fun(Field) -> is_tuple(Field) andalso tuple_size(Field) > 0 andalso element(1, Field) =:= ch end,
        fun(ChannelState) ->
            update_field(fun is_transaction/1, fun(Field) -> redirect_transaction(Field, Queues) end, ChannelState)
        end,
        ServerState
    ).

update_field(Predicate, Update, Record) ->
    [Index] = [Index || {Index, Field} <- lists:enumerate(tuple_to_list(Record)), Predicate(Field)],
    setelement(Index, Record, Update(element(Index, Record))).

%% Matches {Deliveries, Acknowledgements}, where `Deliveries' is an lqueue.
is_transaction({Deliveries, Acknowledgements}) when is_integer(element(1, Deliveries)), is_list(Acknowledgements) ->
    true;
is_transaction(_) ->
    false.

redirect_transaction({Deliveries, Acknowledgements}, Queues) ->
    Redirected = [redirect_delivery(Delivery, Queues) || Delivery <- lqueue:to_list(Deliveries)],
    {lqueue:from_list(Redirected), Acknowledgements}.

redirect_delivery({Message, Options, RoutedQueues}, Queues) ->
    NewQueues = [maps:get(get_name(Queue), Queues, Queue) || Queue <- RoutedQueues],
    {redirect_routing_keys(Message, Queues), Options, lists:uniq(fun get_name/1, NewQueues)}.

%% In the default exchange the routing key is the queue's name, and later dead-lettering may use it.
redirect_routing_keys(Message, Queues) ->
    case mc:exchange(Message) of
        <<>> -> mc:set_annotation(rk, [redirect_key(Key, Queues) || Key <- mc:routing_keys(Message)], Message);
        _ -> Message
    end.

redirect_key(Key, Queues) when is_map_key(Key, Queues) -> get_name(maps:get(Key, Queues));
redirect_key(Key, _Queues) -> Key.

get_name(Queue) ->
    [{resource, _Vhost, queue, Name}] = rabbit_amqqueue:queue_names([Queue]),
    Name.
