import { Command } from "commander";
import { addCommand, withFiles, withLiveOptions } from "../options.ts";

const addLiveCommand = (...declaration: Parameters<typeof addCommand>) =>
  withLiveOptions(addCommand(...declaration));

const withVhostOption = (command: Command) =>
  command.option("--vhost <name>", "needed only if several have the queue");

const withSelectionOptions = (command: Command, limit?: string) =>
  withVhostOption(command)
    .option("--from <name>", "only messages that this queue dead-lettered, or this exchange could not route")
    .option("--reason <reason>", "only rejected, expired, maxlen, delivery_limit, unroutable or unknown")
    .option("--key <key>", "only this original routing key")
    .option("--contains <text>", "only bodies that contain this text")
    .option("--older-than <duration>", "only messages dead-lettered longer ago than this")
    .option("--newer-than <duration>", "only messages dead-lettered more recently than this")
    .option("-n, --limit <count>", "at most this many from each queue", limit)
    .option(
      "--spend-delivery",
      "read a quorum queue even if that uses a delivery of each message, or delays it",
    );

const withRateOption = (command: Command) =>
  command.option("--rate <count>", "messages per second; 0 for no limit", "500");

function registerDlq(program: Command): void {
  const loadHandlers = () => import("../handlers/dlq.ts");
  const dlq = program.command("dlq").description("list, show, replay and save dead letters");
  const list = addLiveCommand(
    new Command().copyInheritedSettings(dlq),
    "list",
    "count dead letters by source, reason and age",
  );
  dlq.addCommand(list, { isDefault: true });
  withSelectionOptions(list, "10000")
    .argument("[queue]", "default: every dead-letter and unroutable queue")
    .action(async (queue, options) => (await loadHandlers()).runDlqList(queue, options));
  withSelectionOptions(addLiveCommand(dlq, "show", "print messages, leaving them queued and in order"), "10")
    .argument("[queue]", "default: every dead-letter and unroutable queue")
    .action(async (queue, options) => (await loadHandlers()).runDlqShow(queue, options));
  withRateOption(
    withSelectionOptions(addLiveCommand(dlq, "replay", "return messages to the queue that they came from")),
  )
    .argument("[queue]", "default: every dead-letter queue")
    .option("--to <queue>", "send them to this queue instead")
    .option("--dry-run", "say what would go where, and move nothing")
    .action(async (queue, options) => (await loadHandlers()).runDlqReplay(queue, options));
  withSelectionOptions(addLiveCommand(dlq, "save", "copy messages to a new file of JSON lines"))
    .arguments("<queue> <file>")
    .option("--remove", "take each out of the queue once it is on disk")
    .action(async (queue, file, options) => (await loadHandlers()).runDlqSave(queue, file, options));
  withRateOption(
    withVhostOption(addLiveCommand(dlq, "restore", "publish a saved file's messages to a queue")),
  )
    .arguments("<queue> <file>")
    .option("--skip <count>", "omit the file's first messages, to resume an earlier run")
    .action(async (queue, file, options) => (await loadHandlers()).runDlqRestore(queue, file, options));
}

function registerDrill(program: Command): void {
  const loadHandlers = () => import("../handlers/drill.ts");
  const drill = program.command("drill").description("test a restart or an alarm on the running broker");
  const addDrillCommand = (name: string, summary: string) =>
    addLiveCommand(drill, name, summary).option("-y, --yes", "proceed without asking, outside a sandbox");
  addDrillCommand("restart", "restart the broker, and say what did not come back")
    .option("--wait <duration>", "how long consumers get to reconnect", "60s")
    .action(async (options) => (await loadHandlers()).runRestartDrill(options));
  addDrillCommand("alarm", "block every publisher with a real alarm, then release them")
    .option("--hold <duration>", "how long the alarm lasts", "10s")
    .option("--disk", "raise a disk alarm instead of a memory alarm")
    .action(async (options) => (await loadHandlers()).runAlarmDrill(options));
}

export function registerOperationCommands(program: Command): void {
  withFiles(addLiveCommand(program, "status", "say what is wrong with the broker, and what to do"))
    .option("--all", "list every finding, not the worst few of each kind")
    .option("-q, --quiet", "print nothing, not even advice, while the broker is well")
    .option(
      "--notify",
      "post findings to WARREN_SLACK_WEBHOOK, WARREN_DINGTALK_WEBHOOK or WARREN_WECOM_WEBHOOK",
    )
    .option("-w, --watch", "repeat every 5 seconds; with --notify, post only changes")
    .action(async (files, options) => (await import("../handlers/status.ts")).runStatus(files, options));
  registerDlq(program);
  withVhostOption(addLiveCommand(program, "purge", "empty a queue, after showing its count and asking"))
    .argument("[queue]", "default: choose among those that hold messages")
    .option("--save <file>", "move the messages to this new file")
    .option("--topology <files...>", "where `sheddable` is read; default: the stack's files")
    .option("-y, --yes", "do not ask")
    .action(async (queue, options) => (await import("../handlers/purge.ts")).runPurge(queue, options));
  registerDrill(program);
  addLiveCommand(program, "load", "measure steady and burst traffic through a scratch queue")
    .option("--type <type>", "quorum or classic", "quorum")
    .option("--size <size>", "of each message", "1KiB")
    .option("--rate <count>", "messages per second in the steady phase", "1000")
    .option("--duration <duration>", "of the steady phase", "10s")
    .option("--burst <count>", "messages in the burst", "20000")
    .option("--consumers <count>", "how many consumers", "1")
    .option("--prefetch <count>", "of each consumer", "100")
    .option("--work <duration>", "how long a consumer spends on each message", "0ms")
    .action(async (options) => (await import("../handlers/load.ts")).runLoad(options));
}
