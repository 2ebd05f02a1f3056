import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execaSync } from "execa";
import { skipUnlessAvailable } from "./requirements.ts";

const NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-days", "2"];

/** A private authority, with a certificate for each name. Everything is PEM text. */
export function createCertificates(...names: string[]) {
  skipUnlessAvailable("openssl");
  const cwd = mkdtempSync(join(tmpdir(), "warren-certificates-"));
  const issueCertificate = (name: string, ...flags: string[]) => {
    const files = ["-keyout", `${name}.key`, "-out", `${name}.pem`];
    execaSync("openssl", ["req", "-x509", ...NEW_KEY, "-subj", `/CN=${name}`, ...files, ...flags], { cwd });
    const [cert, key] = ["pem", "key"].map((extension) =>
      readFileSync(join(cwd, `${name}.${extension}`), "utf8"),
    );
    return { cert, key };
  };
  const ca = issueCertificate("authority").cert;
  const signed = ["-CA", "authority.pem", "-CAkey", "authority.key", "-addext", "basicConstraints=CA:FALSE"];
  const issued = names.map((name) => ({
    ca,
    ...issueCertificate(name, ...signed, "-addext", `subjectAltName=DNS:${name}`),
  }));
  rmSync(cwd, { recursive: true });
  return issued;
}
