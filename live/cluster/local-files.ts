// The local files that a broker's config names.
import { createHash, createPrivateKey, X509Certificate } from "node:crypto";
import { readFileSync } from "node:fs";
import { basename } from "node:path";
import type { BrokerConfig } from "../../config/broker.ts";
import { InvalidConfig, type Path } from "../../config/findings.ts";
import { PLUGIN_DIRECTORY } from "../../deployment/container.ts";

type Tls = NonNullable<BrokerConfig["tls"]>;

const createFileError = (path: Path, message: string) =>
  new InvalidConfig([{ severity: "error", rule: "file", path: ["broker", ...path], message }]);

/** Errors leave the value out, since it may be a key. */
function withFileError<Result>(path: Path, problem: string, action: () => Result): Result {
  try {
    return action();
  } catch (error) {
    throw createFileError(path, `${problem} (${(error as NodeJS.ErrnoException).code})`);
  }
}

function readPem(tls: Tls, field: "ca" | "cert" | "key"): string {
  const value = tls[field];
  const text = value.includes("-----BEGIN")
    ? value
    : withFileError(["tls", field], "is neither PEM text nor a file that can be read", () =>
        readFileSync(value, "utf8"),
      );
  return `${text.trim().replaceAll("\r\n", "\n")}\n`;
}

/** Reads and validates the TLS files, because the broker boots even with unusable ones. Returns PEM text. */
export function loadTls(tls: Tls): Required<Tls> {
  const [ca, cert, key] = [readPem(tls, "ca"), readPem(tls, "cert"), readPem(tls, "key")];
  withFileError(["tls", "ca"], "is not a PEM certificate", () => new X509Certificate(ca));
  const certificate = withFileError(
    ["tls", "cert"],
    "is not a PEM certificate",
    () => new X509Certificate(cert),
  );
  const privateKey = withFileError(["tls", "key"], "is not an unencrypted PEM key", () =>
    createPrivateKey({ key, passphrase: "" }),
  );
  if (!certificate.checkPrivateKey(privateKey))
    throw createFileError(["tls", "key"], "is not the key of the first certificate in `cert`");
  const certificateName = /(?:DNS|IP Address):([^*,\s]+)(?:,|$)/.exec(certificate.subjectAltName ?? "")?.[1];
  const serverName = tls.serverName ?? certificateName;
  if (!serverName)
    throw createFileError(["tls", "serverName"], "is needed, since the certificate names no single host");
  return { ...tls, ca, cert, key, serverName };
}

/** Plugin files, as uploads that change with their content. */
export const readPluginUploads = ({ pluginFiles }: BrokerConfig) =>
  pluginFiles.map((source, index) => {
    const content = withFileError(["pluginFiles", index], `cannot read ${source}`, () =>
      readFileSync(source),
    );
    if (content.toString("latin1", 0, 2) !== "PK")
      throw createFileError(["pluginFiles", index], `${source} is not a plugin archive`);
    const sourceHash = createHash("sha256").update(content).digest("hex");
    return { file: `${PLUGIN_DIRECTORY}/${basename(source)}`, source, sourceHash };
  });
