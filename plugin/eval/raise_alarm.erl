%% Runs in the broker. Raises the alarm for `Resource', <<"memory">> or <<"disk">>, and restores the
%% limit when the exclusive queue `QueueName' in `Vhost' is deleted, or after `TimeoutMs'. The broker
%% does this itself, so neither SIGKILL of the client nor a network failure leaves the alarm on.
{ok, Queue} = rabbit_amqqueue:lookup(rabbit_misc:r(Vhost, queue, QueueName)),
{Module, SetLimit, Limit, AlarmLimit} =
    case Resource of
        <<"memory">> ->
            {vm_memory_monitor, set_vm_memory_high_watermark,
                vm_memory_monitor:get_vm_memory_high_watermark(), {absolute, 1}};
        <<"disk">> ->
            {rabbit_disk_monitor, set_disk_free_limit,
                rabbit_disk_monitor:get_disk_free_limit(), 1 bsl 60}
    end,
spawn(fun() ->
    group_leader(whereis(init), self()),
    Monitor = monitor(process, amqqueue:get_pid(Queue)),
    try
        Module:SetLimit(AlarmLimit),
        receive
            {'DOWN', Monitor, _, _, _} -> ok
        after TimeoutMs -> ok
        end
    after
        Module:SetLimit(Limit)
    end
end),
ok.
