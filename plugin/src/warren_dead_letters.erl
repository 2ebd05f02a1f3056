%% Stops queues from dead-lettering, by suspending their processes.
-module(warren_dead_letters).

-export([suspend_sources/2, resume_sources/0]).

%% Returns when the queues have sent their last dead letter. Skips a queue that no longer exists.
-spec suspend_sources([binary()], warren_server:context()) -> ok.
suspend_sources(QueueNames, Context) ->
    Processes = lists:append([warren_objects:list_processes(Name, Context) || Name <- QueueNames]),
    suspend_processes(Processes),
    %% A worker first forwards the dead letters that it has received from its queue.
    suspend_processes(lists:append([list_workers(Name, Node) || {Name, Node} <- Processes])).

-spec resume_sources() -> ok.
resume_sources() ->
    warren_process:resume_all(warren_process:take_resources(sources)),
    lists:foreach(fun(Pid) -> exit(Pid, kill) end, warren_process:take_resources(source_watchdogs)).

suspend_processes(Processes) ->
    Server = self(),
    warren_process:add_resources(sources, Processes),
    %% If this node fails, each other node resumes its own processes.
    warren_process:add_resources(source_watchdogs, [
        spawn(Node, fun() ->
            warren_process:wait_for_exit(Server),
            warren_process:resume_all(Processes)
        end)
     || Node <- rabbit_nodes:list_running(), Node =/= node()
    ]),
    warren_process:map_parallel(
        fun(Process) -> warren_process:ignore_exited(fun() -> sys:suspend(Process, 30_000) end) end, Processes
    ),
    ok.

%% A quorum queue that dead-letters at least once has a worker, which monitors its leader.
list_workers(Name, Node) ->
    erpc:call(Node, fun() ->
        [
            Pid
         || Replica <- [whereis(Name)],
            is_pid(Replica),
            {monitored_by, Monitors} <- [process_info(Replica, monitored_by)],
            Pid <- Monitors,
            is_pid(Pid),
            node(Pid) =:= node(),
            proc_lib:translate_initial_call(Pid) =:= {rabbit_fifo_dlx_worker, init, 1}
        ]
    end).
