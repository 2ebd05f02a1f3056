%% Process and cluster utilities shared by the other modules.
-module(warren_process).

-export([
    call_on_nodes/2,
    try_on_nodes/2,
    map_parallel/2,
    suspend_all/1,
    resume_all/1,
    wait_for_exit/1,
    wait_for_exit/2,
    ignore_errors/1,
    ignore_exited/1,
    add_resources/2,
    take_resources/1
]).

%% Applies `Fun' on every running node and returns the results. Raises if any node fails.
-spec call_on_nodes(function(), list()) -> list().
call_on_nodes(Fun, Arguments) ->
    lists:map(
        fun
            ({ok, Result}) -> Result;
            (Failure) -> error({remote_call_failed, Fun, Failure})
        end,
        try_on_nodes(Fun, Arguments)
    ).

%% Like call_on_nodes/2, but returns `{ok, Result}' or `{Class, Reason}' for each node.
-spec try_on_nodes(function(), list()) -> [{atom(), term()}].
try_on_nodes(Fun, Arguments) ->
    erpc:multicall(rabbit_nodes:list_running(), erlang, apply, [Fun, Arguments], 15_000).

%% Runs one process per item and waits for all of them. Then raises the first failure, if any.
-spec map_parallel(fun((Item) -> Result), [Item]) -> [Result].
map_parallel(Fun, Items) ->
    Workers = [spawn_monitor(fun() -> exit({done, Fun(Item)}) end) || Item <- Items],
    ExitReasons = [
        receive
            {'DOWN', Monitor, _, _, Reason} -> Reason
        end
     || {_, Monitor} <- Workers
    ],
    lists:map(
        fun
            ({done, Result}) -> Result;
            (Failure) -> error(Failure)
        end,
        ExitReasons
    ).

%% Suspends OTP processes, skipping those that have exited.
-spec suspend_all([pid() | {atom(), node()}]) -> list().
suspend_all(Processes) ->
    map_parallel(fun(Process) -> ignore_errors(fun() -> sys:suspend(Process) end) end, Processes).

-spec resume_all([pid() | {atom(), node()}]) -> list().
resume_all(Processes) ->
    map_parallel(fun(Process) -> ignore_errors(fun() -> sys:resume(Process) end) end, Processes).

%% Blocks until `Process' exits, and returns its exit reason.
-spec wait_for_exit(pid()) -> term().
wait_for_exit(Process) ->
    {ok, Reason} = wait_for_exit(Process, infinity),
    Reason.

-spec wait_for_exit(pid() | {atom(), node()}, timeout()) -> {ok, Reason :: term()} | timeout.
wait_for_exit(Process, TimeoutMs) ->
    Monitor = monitor(process, Process),
    receive
        {'DOWN', Monitor, _, _, Reason} -> {ok, Reason}
    after TimeoutMs ->
        demonitor(Monitor, [flush]),
        timeout
    end.

-spec ignore_errors(fun(() -> term())) -> ok.
ignore_errors(Fun) ->
    try Fun() of
        _ -> ok
    catch
        _:_ -> ok
    end.

%% Runs a call of the sys module, and ignores that its process has exited. Raises on a timeout.
-spec ignore_exited(fun(() -> term())) -> ok.
ignore_exited(Fun) ->
    try Fun() of
        _ -> ok
    catch
        exit:{Reason, {sys, _, _}} when Reason =/= timeout -> ok
    end.

%% Records what the server must release. The process dictionary is used because it keeps the
%% entries when a command raises halfway.
-spec add_resources(atom(), list()) -> ok.
add_resources(Key, Resources) ->
    put(Key, take_resources(Key) ++ Resources),
    ok.

%% Removes and returns the resources recorded under `Key'.
-spec take_resources(atom()) -> list().
take_resources(Key) ->
    case erase(Key) of
        undefined -> [];
        Resources -> Resources
    end.
