%% Queries and notifies the AMQP 0-9-1 channels of a vhost.
-module(warren_channels).

-export([
    list_pids/1,
    get_info/2,
    send_method/2,
    wait_for_confirms/1,
    find_unacknowledged_connections/2,
    notify_deleted_queues/2
]).

-spec list_pids(warren_server:context()) -> [pid()].
list_pids(Context) ->
    [Pid || {Pid, _} <- warren_connections:list_clients(channel_created, Context)].

%% Passes `Method' to the channel as if its client had sent it, and waits for the channel.
-spec send_method(pid(), tuple()) -> ok.
send_method(Channel, Method) ->
    rabbit_channel_common:do(Channel, Method),
    get_info(Channel, [number]),
    ok.

%% Waits up to 5 s until the queues have accepted everything that the channels have published.
-spec wait_for_confirms(warren_server:context()) -> list().
wait_for_confirms(Context) ->
    DeadlineMs = erlang:monotonic_time(millisecond) + 5_000,
    warren_process:map_parallel(fun(Channel) -> poll_confirms(Channel, DeadlineMs) end, list_pids(Context)).

poll_confirms(Channel, DeadlineMs) ->
    Counts = [Count || {_, Count} <- get_info(Channel, [messages_unconfirmed, pending_raft_commands])],
    case lists:sum(Counts) > 0 andalso erlang:monotonic_time(millisecond) < DeadlineMs of
        true ->
            timer:sleep(1),
            poll_confirms(Channel, DeadlineMs);
        false ->
            ok
    end.

%% Returns the connection of each channel that uses one of `Queues' and has unacknowledged messages.
-spec find_unacknowledged_connections([Resource :: tuple()], warren_server:context()) -> [pid()].
find_unacknowledged_connections(Queues, Context) ->
    [
        Connection
     || {Channel, #{connection := Connection}} <- warren_connections:list_clients(channel_created, Context),
        {_, Count} <- get_info(Channel, [messages_unacknowledged]),
        Count > 0,
        lists:any(fun(Queue) -> lists:member(Queue, Queues) end, list_queues(Channel))
    ].

%% Sends each channel the deletion event of every queue in `Events' for which it has cached state.
%% RabbitMQ notifies only active publishers and consumers, and any other channel would apply the
%% old queue's state to the new queue.
-spec notify_deleted_queues(#{Resource :: tuple() => term()}, warren_server:context()) -> list().
notify_deleted_queues(Events, Context) ->
    warren_process:map_parallel(
        fun(Channel) ->
            [
                gen_server:cast(Channel, {queue_event, Queue, maps:get(Queue, Events)})
             || Queue <- list_queues(Channel), is_map_key(Queue, Events)
            ]
        end,
        list_pids(Context)
    ).

list_queues(Channel) ->
    call_channel(Channel, list_queue_states).

%% Returns [] if the channel does not reply.
-spec get_info(pid(), [atom()]) -> [{atom(), term()}].
get_info(Channel, Items) ->
    case call_channel(Channel, {{info, Items}, infinity}) of
        {ok, Info} -> Info;
        _ -> []
    end.

%% Returns [] if the channel has exited, is blocked by the interceptor, or does not reply in 5 s.
call_channel(Channel, Request) ->
    wait_for_reply(Channel, gen_server:send_request(Channel, Request), 500).

wait_for_reply(Channel, RequestId, RetryCount) ->
    case gen_server:wait_response(RequestId, 10) of
        {reply, Reply} ->
            Reply;
        timeout when RetryCount > 0 ->
            case warren_interceptor:is_blocked(Channel) of
                true -> [];
                false -> wait_for_reply(Channel, RequestId, RetryCount - 1)
            end;
        _ ->
            []
    end.
