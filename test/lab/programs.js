// The programs that the tests run, and whether this machine has them.
import { existsSync } from "node:fs";
import { delimiter, isAbsolute } from "node:path";
import which from "which";

/** Each Debian package that a test needs, with a program name or an absolute path that the package installs. */
export const TEST_PACKAGE_MARKERS = {
  "php-cli": "php",
  "php-amqplib": "/usr/share/php/PhpAmqpLib/autoload.php",
  "python3-pika": "/usr/lib/python3/dist-packages/pika",
  "python3-celery": "/usr/lib/python3/dist-packages/celery",
  "python3-paho-mqtt": "/usr/lib/python3/dist-packages/paho",
  "openssh-server": "/usr/sbin/sshd",
  "openssh-client": "/usr/bin/ssh",
  openssl: "openssl",
  nftables: "nft",
  iproute2: "ip",
  prometheus: "/usr/bin/prometheus",
  "prometheus-alertmanager": "/usr/bin/prometheus-alertmanager",
};

/** Whether the absolute path or program name `marker` exists. An ordinary user's PATH lacks /usr/sbin. */
export function isInstalled(marker) {
  if (isAbsolute(marker)) return existsSync(marker);
  return (
    which.sync(marker, { nothrow: true, path: [process.env.PATH, "/usr/sbin"].join(delimiter) }) !== null
  );
}
