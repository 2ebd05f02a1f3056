%% Prints the name of each channel in the cluster that has a global prefetch limit, one on each line.
%% From RabbitMQ 4.0, neither the management API nor `rabbitmqctl list_channels` reports that limit.
lists:foreach(
    fun(Pid) ->
        try rabbit_channel:info(Pid, [name, global_prefetch_count]) of
            [{name, Name}, {global_prefetch_count, Count}] when Count > 0 -> io:format("~ts~n", [Name]);
            _ -> ok
        catch
            %% The channel has closed since it was listed.
            _:_ -> ok
        end
    end,
    rabbit_channel:list()
).
