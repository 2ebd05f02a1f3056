%% The channel interceptor that seals queues during a rebuild.
%%
%% A publish to a sealed queue through the default exchange is diverted to another queue.
%% basic.consume and basic.get block until the swap; queue.bind and queue.unbind block until
%% uninstall/0. A channel blocks by waiting for the exit of a latch process, which also exits
%% with the server. AMQP methods are matched as tuples: the official image has no header files.
-module(warren_interceptor).
-behaviour(rabbit_channel_interceptor).

-export([install/2, uninstall/0, unregister_interceptor/0, unblock_consumers/0, is_blocked/1]).
-export([description/0, applies_to/0, init/1, intercept/3]).

-type state() :: #{
    vhost := binary(),
    user := binary(),
    diversions := #{binary() => binary()},
    server := pid(),
    consume_latch := pid(),
    bind_latch := pid()
}.

%% Seals the keys of `Diversions' on every node. Each value is the queue that takes the publishes.
-spec install(#{binary() => binary()}, warren_server:context()) -> ok.
install(Diversions, #{vhost := Vhost, user := User}) ->
    State = #{
        vhost => Vhost,
        user => User,
        diversions => Diversions,
        server => self(),
        consume_latch => start_latch(consume_latches),
        bind_latch => start_latch(bind_latches)
    },
    warren_process:call_on_nodes(fun persistent_term:put/2, [warren_interceptor, State]),
    [ok] = lists:usort(
        warren_process:call_on_nodes(fun rabbit_registry:register/3, [
            channel_interceptor, <<"warren_interceptor">>, warren_interceptor
        ])
    ),
    ok.

%% Does nothing unless the calling process has installed the interceptor.
-spec uninstall() -> ok.
uninstall() ->
    unblock_consumers(),
    case open_latches(bind_latches) of
        [] -> ok;
        _ -> unregister_interceptor()
    end.

-spec unregister_interceptor() -> ok.
unregister_interceptor() ->
    warren_process:try_on_nodes(fun rabbit_registry:unregister/2, [
        channel_interceptor, <<"warren_interceptor">>
    ]),
    warren_process:try_on_nodes(fun persistent_term:erase/1, [warren_interceptor]),
    ok.

-spec unblock_consumers() -> list().
unblock_consumers() ->
    open_latches(consume_latches).

%% Returns whether `Channel' is waiting for a latch, and so cannot answer calls.
-spec is_blocked(pid()) -> boolean().
is_blocked(Channel) ->
    case rpc:call(node(Channel), erlang, process_info, [Channel, current_function]) of
        {current_function, {warren_process, wait_for_exit, _}} -> true;
        _ -> false
    end.

start_latch(Key) ->
    Server = self(),
    Latch = spawn(fun() -> warren_process:wait_for_exit(Server) end),
    warren_process:add_resources(Key, [Latch]),
    Latch.

open_latches(Key) ->
    [exit(Latch, kill) || Latch <- warren_process:take_resources(Key)].

%% Callbacks of rabbit_channel_interceptor, which run in the channel's process.

-spec description() -> [{description, binary()}].
description() ->
    [{description, <<"Warren is rebuilding queues">>}].

%% RabbitMQ uses this list only to refuse overlapping interceptors; every method is intercepted.
-spec applies_to() -> [].
applies_to() ->
    [].

-spec init(ChannelState :: tuple()) -> state() | none.
init(ChannelState) ->
    Vhost = rabbit_channel:get_vhost(ChannelState),
    Username = element(2, rabbit_channel:get_user(ChannelState)),
    case persistent_term:get(warren_interceptor, none) of
        #{vhost := Vhost, user := OwnUser} = State when Username =/= OwnUser -> State;
        _ -> none
    end.

-spec intercept(tuple(), Content, state() | none) -> {tuple(), Content}.
intercept({'basic.publish', _, <<>>, RoutingKey, _, _} = Method, Content, #{diversions := Diversions} = State) when
    is_map_key(RoutingKey, Diversions)
->
    %% A channel that missed the interceptor's removal must not publish to a deleted hold queue.
    case persistent_term:get(warren_interceptor, none) of
        State -> {setelement(4, Method, maps:get(RoutingKey, Diversions)), Content};
        _ -> {Method, Content}
    end;
%% `detach' in place of the nowait flag marks a cancellation by warren_consumers.
intercept({'basic.cancel', Tag, detach}, Content, _State) ->
    {{'basic.cancel', Tag, true}, Content};
intercept({'basic.cancel', Tag, _NoWait} = Method, Content, #{server := Server}) ->
    Server ! {cancelled, self(), Tag},
    {Method, Content};
%% Element 3 is the queue name in each of the methods that block.
intercept(Method, Content, #{diversions := Diversions} = State) when is_map_key(element(3, Method), Diversions) ->
    case element(1, Method) of
        Name when Name =:= 'basic.consume'; Name =:= 'basic.get' ->
            warren_process:wait_for_exit(maps:get(consume_latch, State));
        Name when Name =:= 'queue.bind'; Name =:= 'queue.unbind' ->
            warren_process:wait_for_exit(maps:get(bind_latch, State));
        _ ->
            ok
    end,
    {Method, Content};
intercept(Method, Content, _State) ->
    {Method, Content}.
