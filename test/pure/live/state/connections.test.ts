import { expect, test } from "vitest";
import { assertConnectionsListable } from "../../../../live/rebuild/disconnect.ts";
import { ConnectionLister } from "../../../../live/state/connections.ts";

const buildConnection = (user, name = user) => ({ name, user, vhost: "v" });

/** A 4.3 broker with the internal user "app". `onCount` runs after each read of the total. */
function createLister({ open, collected = [], onCount = () => {} }) {
  async function get(path) {
    if (path.startsWith("connections?")) return collected;
    if (path.startsWith("users?")) return [{ name: "app" }];
    if (!path.startsWith("overview?"))
      return open.filter(({ user }) => path === `connections/username/${user}`);
    const connections = open.length;
    onCount();
    return { object_totals: { connections } };
  }
  return new ConnectionLister({ get }, "4.3.6");
}

test("an internal user's connection is listed before the collector has it", async () => {
  const open = [buildConnection("app")];
  expect(await createLister({ open }).listConnections()).toEqual({
    connections: open,
    isComplete: true,
    isCollectorRunning: false,
  });
});

test("an external user's connections are all listed once the collector has one of them", async () => {
  const open = [buildConnection("ldap", "old"), buildConnection("ldap", "new")];
  expect(await createLister({ open }).listConnections()).toMatchObject({ isComplete: false });
  expect(await createLister({ open, collected: [open[0]] }).listConnections()).toMatchObject({
    connections: open,
    isComplete: true,
  });
});

test("a connection that opens after the count does not hide an unlisted one", async () => {
  const open = [buildConnection("app"), buildConnection("ldap")];
  const onCount = () => open.push(buildConnection("app", `app${open.length}`));
  expect(await createLister({ open, collected: [open[0]], onCount }).listConnections()).toMatchObject({
    isComplete: false,
  });
});

test("Disconnect mode is refused only if a connection can never be listed", async () => {
  const open = [buildConnection("app"), buildConnection("ldap")];
  await expect(assertConnectionsListable(createLister({ open }), 0)).rejects.toThrow(
    "Cannot list every client connection",
  );
  await expect(
    assertConnectionsListable(createLister({ open, collected: [open[0]] }), 0),
  ).resolves.toBeUndefined();
  await expect(assertConnectionsListable(createLister({ open: [open[0]] }), 0)).resolves.toBeUndefined();
});
