%% Runs in the broker. Counts the messages in this node's classic queues, and can stop the node with no
%% message accepted between the count and the stop. Executes one command for each line of input:
%%
%%   count    Replies with the alarms and the counts.
%%   hold     Suspends the channels that publish to the queues in its argument, so that those can drain.
%%   suspend  Replies like `count', and leaves the queues suspended: they accept, confirm and deliver nothing.
%%   resume   Resumes the queues.
%%   stop     Stops the suspended queues and the node. It starts again after `RestartAfterMs'.
%%   start    Starts a node that `stop' has stopped, and replies whether there was one.
%%
%% Queues and channels resume if the input ends, or is silent for `TimeoutMs'.
Io = group_leader(),
%% The application master kills the processes of its group when the node stops.
group_leader(whereis(init), self()),
Coordinator = self(),

%% Returns {VhostSupervisor, QueueSupervisor} for each running vhost.
ListSupervisors = fun() ->
    [
        {VhostSupervisor, Supervisor}
     || Vhost <- rabbit_vhost:list_names(),
        {ok, VhostSupervisor} <- [rabbit_vhost_sup_sup:get_vhost_sup(Vhost)],
        {rabbit_amqqueue_sup_sup, Supervisor, _, _} <- supervisor:which_children(VhostSupervisor),
        is_pid(Supervisor)
    ]
end,

%% A suspended supervisor answers no call, so its children are found by its links.
ListQueuePids = fun({VhostSupervisor, Supervisor}) ->
    {links, Links} = process_info(Supervisor, links),
    [
        Pid
     || Child <- Links -- [VhostSupervisor],
        {_, Pid, _, _} <- try supervisor:which_children(Child) catch exit:_ -> [] end,
        is_pid(Pid)
    ]
end,

%% Runs in a queue's process. Fields 2 and 5 to 7 of its state are the same from RabbitMQ 3.13 to 4.4.
ReadQueueState = fun
    (State) when element(1, State) =:= q, element(5, State) =/= undefined ->
        {Queue, Backing, BackingState} = {element(2, State), element(5, State), element(6, State)},
        Total = Backing:depth(BackingState),
        Bytes = Backing:info(message_bytes, BackingState),
        Persistent = Backing:info(messages_persistent, BackingState),
        Channels = [element(1, Consumer) || Consumer <- rabbit_queue_consumers:all(element(7, State))],
        [{Queue, Total, Total - Persistent, Bytes, Channels}];
    (_MirrorOrUndeclared) ->
        []
end,

%% A queue waits in its own process, so it resumes even if the coordinator is killed.
InspectQueues = fun(Pids, Suspend) ->
    Ref = make_ref(),
    Inspect = fun(State) ->
        Coordinator ! {Ref, self(), try ReadQueueState(State) catch _:Reason -> {error, Reason} end},
        Suspend andalso
            begin
                Monitor = monitor(process, Coordinator),
                receive
                    {resume, Ref} -> ok;
                    {'DOWN', Monitor, _, _, _} -> ok;
                    %% gen_server2 handles its parent's exit before any queued publish.
                    {'EXIT', _, shutdown} = Exit -> self() ! Exit
                end,
                demonitor(Monitor, [flush])
            end
    end,
    Monitors = [{Pid, monitor(process, Pid)} || Pid <- Pids],
    [Pid ! {'$with_state', {spawn(fun() -> ok end), Ref}, Inspect} || Pid <- Pids],
    Collect = fun({Pid, Monitor}) ->
        Result =
            receive
                {Ref, Pid, {error, Reason}} -> error({cannot_count_messages, Reason});
                {Ref, Pid, Entries} -> Entries;
                {'DOWN', Monitor, _, _, _} -> []
            after TimeoutMs -> error({queue_not_responding, Pid})
            end,
        demonitor(Monitor, [flush]),
        Result
    end,
    {Ref, lists:flatmap(Collect, Monitors)}
end,

CountDeadLetters = fun() ->
    lists:sum([
        lists:sum(maps:values(Counters))
     || {Labels, Counters} <- maps:to_list(rabbit_global_counters:overview()),
        Pairs <- [if is_map(Labels) -> maps:to_list(Labels); true -> Labels end],
        lists:member({dead_letter_strategy, at_most_once}, Pairs)
    ])
end,

%% A dead letter has no confirm, so one that is sent to a suspended queue would be lost. This retries until
%% none was sent meanwhile. The first inspection waits for those that were counted and not yet sent.
SuspendWithoutDeadLetters = fun Retry(Pids, AttemptsLeft) ->
    DeadLetterCount = CountDeadLetters(),
    InspectQueues(Pids, false),
    {Ref, Entries} = InspectQueues(Pids, true),
    case CountDeadLetters() =:= DeadLetterCount orelse AttemptsLeft =:= 1 of
        true ->
            {Ref, Entries};
        false ->
            [Pid ! {resume, Ref} || Pid <- Pids],
            timer:sleep(5),
            Retry(Pids, AttemptsLeft - 1)
    end
end,

%% An auto-delete queue on another node is deleted too, if all its consumers are connected to this one.
ReadRemoteQueues = fun() ->
    [
        {Queue, Total, 0, 0, Channels}
     || Queue <- rabbit_amqqueue:list(),
        amqqueue:is_auto_delete(Queue),
        node(amqqueue:get_pid(Queue)) =/= node(),
        Channels <- [try [element(1, C) || C <- rabbit_amqqueue:consumers(Queue)] catch _:_ -> [] end],
        lists:usort([node(Channel) || Channel <- Channels]) =:= [node()],
        [{messages, Total}] <- [try rabbit_amqqueue:info(Queue, [messages]) catch _:_ -> [] end]
    ]
end,

DescribeQueue = fun({Queue, Total, Transient, Bytes, Channels}) ->
    {resource, Vhost, queue, Name} = amqqueue:get_name(Queue),
    Limits = [
        {<<"x-", Key/binary>>, Limit}
     || Key <- [<<"max-length">>, <<"max-length-bytes">>],
        Limit <- [rabbit_queue_type_util:args_policy_lookup(Key, fun erlang:min/2, Queue)],
        is_integer(Limit)
    ],
    #{
        vhost => Vhost,
        name => Name,
        durable => amqqueue:is_durable(Queue),
        autoDelete => amqqueue:is_auto_delete(Queue),
        exclusive => is_pid(amqqueue:get_exclusive_owner(Queue)),
        limits => maps:from_list(Limits),
        messages => Total,
        transientMessages => Transient,
        bytes => Bytes,
        consumers => length(Channels)
    }
end,

Reply = fun(Value) -> io:format(Io, "warren ~s~n", [base64:encode(rabbit_json:encode(Value))]) end,

ReplyWithCounts = fun(Entries) ->
    Reply(#{
        alarms => lists:usort([Kind || {{resource_limit, Kind, _}, _} <- rabbit_alarm:get_alarms()]),
        queues => [
            DescribeQueue(Entry)
         || {Queue, Total, _, _, _} = Entry <- Entries, Total > 0 orelse not amqqueue:is_durable(Queue)
        ]
    })
end,

ReadCommand = fun() ->
    spawn(fun() -> Coordinator ! {command, io:get_line(Io, "")} end),
    receive
        {command, Line} when is_list(Line); is_binary(Line) -> string:trim(unicode:characters_to_list(Line));
        {command, _} -> eof
    after TimeoutMs -> eof
    end
end,

%% A channel monitors each queue that it uses. One that consumes from these queues must keep running.
%% Each channel has a process that resumes it, recorded in the coordinator's dictionary.
HoldPublishers = fun(Names) ->
    Queues = [
        Queue
     || [Vhost, Name] <- Names,
        {ok, Queue} <- [rabbit_amqqueue:lookup(rabbit_misc:r(Vhost, queue, Name))]
    ],
    Consumers = [element(1, C) || Queue <- Queues, C <- try rabbit_amqqueue:consumers(Queue) catch _:_ -> [] end],
    Users = lists:append([
        Pids
     || Queue <- Queues,
        Pid <- [amqqueue:get_pid(Queue)],
        {monitored_by, Pids} <- [rpc:call(node(Pid), erlang, process_info, [Pid, monitored_by], TimeoutMs)]
    ]),
    Hold = fun(Channel) ->
        Monitor = monitor(process, Coordinator),
        try sys:suspend(Channel, TimeoutMs) catch exit:_ -> ok end,
        receive
            release -> ok;
            {'DOWN', Monitor, _, _, _} -> ok
        end,
        try sys:resume(Channel, TimeoutMs) catch exit:_ -> ok end
    end,
    Channels = ordsets:intersection(lists:usort(Users), lists:usort(rabbit_channel:list())),
    [
        put({holder, Channel}, spawn(fun() -> Hold(Channel) end))
     || Channel <- Channels -- Consumers, get({holder, Channel}) =:= undefined
    ]
end,

%% Connections close first, as in any shutdown, so that no consumer sees its queue disappear.
StopNode = fun(Supervisors) ->
    Restarter = spawn(fun() ->
        receive stop -> ok after TimeoutMs -> ok end,
        try rabbit:stop() catch _:_ -> ok end,
        receive start -> ok after RestartAfterMs -> ok end,
        rabbit:start()
    end),
    register(warren_restarter, Restarter),
    [Holder ! release || {{holder, _}, Holder} <- get()],
    %% Quorum queues stop early too, so that they send no dead letter to a stopped classic queue.
    [spawn(rabbit_quorum_queue, stop, [Vhost]) || Vhost <- rabbit_vhost:list_names()],
    rabbit_maintenance:suspend_all_client_listeners(),
    Explanation = "broker forced connection closure with reason 'shutdown'",
    [
        spawn(fun() -> try rabbit_reader:shutdown(Pid, Explanation) catch _:_ -> ok end end)
     || Pid <- rabbit_networking:local_connections()
    ],
    timer:sleep(50),
    Requests = [
        erpc:send_request(node(), supervisor, terminate_child, [VhostSupervisor, rabbit_amqqueue_sup_sup])
     || {VhostSupervisor, _} <- Supervisors
    ],
    lists:foreach(fun erpc:receive_response/1, Requests),
    Restarter ! stop
end,

%% Returns the command that ended the suspension. Suspending the supervisors delays new queues.
SuspendQueues = fun() ->
    RemoteEntries = ReadRemoteQueues(),
    Supervisors = ListSupervisors(),
    try
        [sys:suspend(Supervisor, TimeoutMs) || {_, Supervisor} <- Supervisors],
        Pids = lists:flatmap(ListQueuePids, Supervisors),
        {Ref, Entries} = SuspendWithoutDeadLetters(Pids, 50),
        ReplyWithCounts(Entries ++ RemoteEntries),
        Command = ReadCommand(),
        case Command of
            "stop" -> StopNode(Supervisors);
            _ -> [Pid ! {resume, Ref} || Pid <- Pids]
        end,
        Command
    after
        [try sys:resume(Supervisor, TimeoutMs) catch exit:_ -> ok end || {_, Supervisor} <- Supervisors]
    end
end,

Serve = fun Loop() ->
    case ReadCommand() of
        "count" ->
            {_, Entries} = InspectQueues(lists:flatmap(ListQueuePids, ListSupervisors()), false),
            ReplyWithCounts(Entries ++ ReadRemoteQueues()),
            Loop();
        "hold " ++ Argument ->
            HoldPublishers(rabbit_json:decode(base64:decode(Argument))),
            Reply(true),
            Loop();
        "suspend" ->
            SuspendQueues() =/= eof andalso
                begin
                    Reply(true),
                    Loop()
                end;
        "start" ->
            Restarter = whereis(warren_restarter),
            is_pid(Restarter) andalso (Restarter ! start),
            Reply(is_pid(Restarter)),
            Loop();
        _ ->
            ok
    end
end,
Serve().
