import { generateKeyPairSync, sign } from "node:crypto";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { registerCleanup } from "../cleanup.ts";

function encodeLength(length) {
  if (length < 128) return [length];
  if (length < 256) return [0x81, length];
  return [0x82, length >> 8, length & 255];
}

function encodeDer(tag, ...parts) {
  const body = Buffer.concat(parts.map((part) => Buffer.from(part)));
  return Buffer.concat([Buffer.from([tag, ...encodeLength(body.length)]), body]);
}
const encodeSequence = (...parts) => encodeDer(0x30, ...parts);
const encodeOid = (hex) => encodeDer(6, Buffer.from(hex, "hex"));
const ECDSA_SHA256 = encodeSequence(encodeOid("2a8648ce3d040302"));
const encodeName = (text) => encodeSequence(encodeDer(0x31, encodeSequence(encodeOid("550403"), encodeDer(12, text))));
const encodeTimeInDays = (days) =>
  encodeDer(0x17, new Date(Date.now() + days * 864e5).toISOString().replace(/^..|[-:T]|\.\d+/g, ""));

function createCertificate(subject, { publicKey }, signer, extension, days) {
  const body = encodeSequence(
    encodeDer(0xa0, encodeDer(2, [2])),
    encodeDer(2, [1]),
    ECDSA_SHA256,
    encodeName("Test authority"),
    encodeSequence(encodeTimeInDays(-2), encodeTimeInDays(days)),
    encodeName(subject),
    publicKey.export({ type: "spki", format: "der" }),
    encodeDer(0xa3, encodeSequence(extension)),
  );
  const signedCertificate = encodeSequence(
    body,
    ECDSA_SHA256,
    encodeDer(3, [0], sign("sha256", body, signer.privateKey)),
  );
  return `-----BEGIN CERTIFICATE-----\n${signedCertificate.toString("base64").replace(/.{1,64}/g, "$&\n")}-----END CERTIFICATE-----\n`;
}

/** Creates a CA, and a server certificate for 127.0.0.1 and mcp.test that expires in `days`. */
export function createCertificateAuthority(days = 1) {
  const [root, leaf] = [0, 1].map(() => generateKeyPairSync("ec", { namedCurve: "P-256" }));
  const basicConstraints = encodeSequence(
    encodeOid("551d13"),
    encodeDer(1, [255]),
    encodeDer(4, encodeSequence(encodeDer(1, [255]))),
  );
  const subjectAltNames = encodeSequence(
    encodeOid("551d11"),
    encodeDer(4, encodeSequence(encodeDer(0x82, "mcp.test"), encodeDer(0x87, [127, 0, 0, 1]))),
  );
  return {
    ca: createCertificate("Test authority", root, root, basicConstraints, 1),
    tls: {
      cert: createCertificate("Test server", leaf, root, subjectAltNames, days),
      key: leaf.privateKey.export({ type: "pkcs8", format: "pem" }),
    },
  };
}

/** Starts an HTTP proxy that forwards every request to `port` on loopback. It requires `credentials`, "user:password". */
export async function startProxy(port, credentials) {
  const seen = [];
  const sockets = new Set();
  const trackSocket = (socket) => {
    sockets.add(socket);
    return socket.on("error", () => {});
  };
  const server = createServer((client) =>
    trackSocket(client).once("data", (head) => {
      const text = head.toString();
      seen.push(text.split(" ", 2).join(" "));
      if (credentials && !text.includes(`Basic ${btoa(credentials)}`))
        return client.end("HTTP/1.1 407 Proxy Authentication Required\r\ncontent-length: 0\r\n\r\n");
      const upstream = trackSocket(connect(port, "127.0.0.1"));
      if (text.startsWith("CONNECT")) client.write("HTTP/1.1 200 OK\r\n\r\n");
      else upstream.write(head);
      client.pipe(upstream).pipe(client);
    }),
  );
  await once(server.listen(0, "127.0.0.1"), "listening");
  registerCleanup(() => {
    for (const socket of sockets) socket.destroy();
    server.close();
  });
  return { host: `127.0.0.1:${server.address().port}`, seen };
}
