%% Cancels consumers and subscribes them again inside the broker, without notifying their clients.
-module(warren_consumers).

-export([detach_all/2, reattach_all/1]).

%% Stops deliveries from the queues. Requires the interceptor.
-spec detach_all([binary()], warren_server:context()) -> ok.
detach_all(QueueNames, Context) ->
    Channels = warren_channels:list_pids(Context),
    lists:foreach(fun(Name) -> detach_consumers(Name, Channels, Context) end, QueueNames).

detach_consumers(QueueName, Channels, Context) ->
    Resource = warren_objects:to_resource(queue, QueueName, Context),
    {ok, Queue} = rabbit_amqqueue:lookup(Resource),
    ExclusiveTag = proplists:get_value(exclusive_consumer_tag, rabbit_amqqueue:info(Queue)),
    %% Element 5 is `Active': a single active consumer is reattached first, and so stays active.
    Consumers = lists:reverse(lists:keysort(5, rabbit_amqqueue:consumers(Queue))),
    [
        detach_consumer(
            Channel,
            Resource,
            Status,
            {'basic.consume', 0, QueueName, Tag, false, not AckRequired, Tag =:= ExclusiveTag, true, Arguments}
        )
     || {Channel, Tag, AckRequired, _Prefetch, _Active, Status, Arguments, _User} <- Consumers,
        lists:member(Channel, Channels)
    ].

detach_consumer(Channel, Resource, Status, ConsumeMethod) ->
    Tag = element(4, ConsumeMethod),
    warren_channels:send_method(Channel, {'basic.cancel', Tag, detach}),
    case Status of
        %% From RabbitMQ 4.3, a quorum queue still lists a consumer that has timed out. Its client
        %% has received basic.cancel and would not process deliveries, so it is not reattached.
        {timeout, _} -> ok;
        _ -> warren_process:add_resources(consumers, [{Channel, Resource, Tag, ConsumeMethod}])
    end.

%% Subscribes the detached consumers again, except those that their client has since cancelled.
%% A consumer whose queue no longer exists, or is in `RetiredNames', receives basic.cancel.
-spec reattach_all([binary()]) -> ok.
reattach_all(RetiredNames) ->
    warren_interceptor:unblock_consumers(),
    lists:foreach(
        fun(Consumer) -> reattach_consumer(Consumer, RetiredNames) end, warren_process:take_resources(consumers)
    ).

reattach_consumer({Channel, {resource, _, queue, Name} = Resource, Tag, ConsumeMethod}, RetiredNames) ->
    receive
        {cancelled, Channel, Tag} -> ok
    after 0 ->
        case lists:member(Name, RetiredNames) orelse rabbit_amqqueue:lookup(Resource) of
            {ok, _} -> warren_channels:send_method(Channel, ConsumeMethod);
            _ -> rabbit_channel:send_command(Channel, {'basic.cancel', Tag, true})
        end
    end.
