// By default, RabbitMQ spends most of its boot loading a thousand modules one by one. Batches load on every core.
const APPLICATIONS =
  "rabbit[a-z_0-9]*|ra|khepri|horus|mnesia|osiris|cuttlefish|compiler|public_key|ssl|stdlib|kernel";

const PRELOAD = `os:unsetenv("ERL_AFLAGS"),
spawn(fun() ->
  [code:ensure_modules_loaded([list_to_atom(filename:rootname(File)) || File <- filelib:wildcard("*.beam", Dir)])
   || Dir <- code:get_path(), re:run(Dir, "/(${APPLICATIONS})-[^/]*/ebin") =/= nomatch]
end)`;

/**
 * Wraps a command so that the Erlang it starts evaluates `expressions` first. Only ERL_AFLAGS comes first
 * on Erlang's command line, and in the container's own environment it would reach every `rabbitmqctl`.
 */
export const withErlangEval = (expressions: string, command: string[]): string[] => [
  "sh",
  "-c",
  'ERL_AFLAGS="$0 $ERL_AFLAGS" exec "$@"',
  `-eval '${expressions.replace(/\s+/g, " ")}'`,
  ...command,
];

/** Wraps a command that starts a broker. */
export const withModulePreload = (command: string[]): string[] => withErlangEval(PRELOAD, command);
