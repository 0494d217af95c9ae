import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";

/** A certificate and its key, as files and as Node's TLS options. */
export interface KeyPair {
  certFile: string;
  keyFile: string;
  cert: string;
  key: string;
}

/** A certificate authority that lasts a day. */
export class Authority {
  readonly root: KeyPair;

  constructor(
    private readonly folder: string,
    name: string,
  ) {
    this.root = this.make(name, ["-addext", "basicConstraints=critical,CA:TRUE"]);
  }

  /** Signs a certificate for names such as "DNS:example.test" and "IP:192.0.2.1". */
  issue(name: string, ...names: string[]): KeyPair {
    return this.make(name, [
      ...["-CA", this.root.certFile, "-CAkey", this.root.keyFile],
      ...["-addext", "basicConstraints=critical,CA:FALSE"],
      ...(names.length ? ["-addext", `subjectAltName=${names}`] : []),
    ]);
  }

  private make(name: string, more: string[]): KeyPair {
    const [certFile, keyFile] = [join(this.folder, `${name}.pem`), join(this.folder, `${name}.key`)];
    const request = "req -x509 -config /dev/null -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 1";
    const args = [
      ...request.split(" "),
      "-subj",
      `/CN=${name}`,
      "-out",
      certFile,
      "-keyout",
      keyFile,
      ...more,
    ];
    execFileSync("openssl", args, { stdio: "pipe" });
    return { certFile, keyFile, cert: readFileSync(certFile, "utf8"), key: readFileSync(keyFile, "utf8") };
  }
}
