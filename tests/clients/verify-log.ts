// A second implementation of docs/log-format.md, on Node's own cryptography.
//
//   node dist/verify-log.js DIR [SEED]
//
// Prints {rows, signed_rows, key, entries}, or fails. With the seed in hexadecimal, `entries` holds
// the decrypted records. It keeps the whole log in memory, and needs every header to be readable.

import assert from "node:assert/strict";
import * as crypto from "node:crypto";
import { existsSync, readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";

interface Row {
  hash: string;
  seq: number;
  kind: string;
  payload: string;
  rest: string;
}

interface Header {
  format: number;
  log: string;
  keys: { ed25519: string; x25519: string };
  previous: string;
  broken?: string;
  accepts?: { earlier: string; restore?: boolean };
}

interface Archive {
  time: string;
  through: number;
  signature: string;
}

interface Head {
  log: string;
  key: string;
  rows: number;
  head: string;
  time: string;
  signature: string;
  stop?: { seq: number; hash: string };
}

interface Segment {
  name: string;
  bytes: Buffer;
  rows: Row[];
  header: Header;
  torn: boolean;
}

const NONE = Buffer.alloc(0);
const hex = (digits: string): Buffer => Buffer.from(digits, "hex");
const sha256 = (data: string | Buffer): string =>
  crypto.createHash("sha256").update(data).digest("hex");
const words = (...parts: (string | number)[]): string => `sealpoint audit 1 ${parts.join(" ")}`;
const fingerprint = ({ keys }: Header): string => sha256(hex(keys.ed25519 + keys.x25519));

function publicKey(crv: string, raw: Buffer): crypto.KeyObject {
  const key = { kty: "OKP", crv, x: raw.toString("base64url") };
  return crypto.createPublicKey({ key, format: "jwk" });
}

function checkSignature(header: Header, text: string, signature: string): void {
  const key = publicKey("Ed25519", hex(header.keys.ed25519));
  assert(crypto.verify(null, Buffer.from(text), key, hex(signature)), "false signature");
}

function readSegment(dir: string, name: string): Segment {
  const bytes = readFileSync(join(dir, name));
  const [beforeZero = ""] = bytes.toString().split("\0", 1);
  const whole = beforeZero.slice(0, beforeZero.lastIndexOf("\n") + 1);
  const rows = whole
    .split("\n")
    .slice(0, -1)
    .map((line) => {
      const [hash = "", seq = "", kind = "", ...payload] = line.split(" ");
      return { hash, seq: Number(seq), kind, payload: payload.join(" "), rest: line.slice(64) };
    });
  assert(rows[0]?.kind === "segment", `${name} has no header`);
  const torn = bytes.subarray(Buffer.byteLength(whole)).some((byte) => byte !== 0);
  return { name, bytes, rows, header: JSON.parse(rows[0].payload) as Header, torn };
}

/** The last row that the owner lets be missing, by a word given after the row `last`. */
function archived(header: Header, last: { seq: number; hash: string }, json: string): number {
  const { time, through, signature } = JSON.parse(json) as Archive;
  const text = words("archive", header.log, fingerprint(header), last.seq, last.hash, time, through);
  checkSignature(header, text, signature);
  return through;
}

function verify(
  head: Head,
  all: Segment[],
  earlier: string | undefined,
): { rows: number; signed_rows: number; key: string } {
  const from = all.findLastIndex(({ header }) => header.accepts && !header.accepts.restore);
  const segments = all.slice(Math.max(from, 0));
  const [first] = segments;
  assert(first, "no segment");
  const { keys, accepts, previous } = first.header;
  const key = fingerprint(first.header);
  let { log } = first.header;
  let last = { seq: parseInt(first.name, 10) - 1, hash: previous };
  const missing = from < 0 ? last.seq : 0;
  let excused = missing > 0 && earlier ? archived(first.header, last, earlier) : 0;
  if (from >= 0) {
    const listing = all.slice(0, from).map(({ bytes, name }) => `${sha256(bytes)}  ${name}\n`);
    assert.equal(sha256(listing.join("")), accepts?.earlier);
  } else if (missing === 0) {
    assert.equal(previous, "0".repeat(64));
  }

  let signed = head.rows;
  for (const segment of segments) {
    const { header } = segment;
    if (header.accepts) {
      assert.equal(segment.rows[1]?.kind, "sign");
      log = header.log;
    }
    assert.deepEqual([header.format, header.log, header.keys], [1, log, keys]);
    assert.deepEqual([parseInt(segment.name, 10), header.previous], [last.seq + 1, last.hash]);
    assert(header.broken === undefined && (!segment.torn || segment === segments.at(-1)));
    for (const row of segment.rows) {
      assert.deepEqual([row.seq, row.hash], [last.seq + 1, sha256(last.hash + row.rest)]);
      assert.equal(row.kind === "segment", row === segment.rows[0]);
      if (row.kind === "sign") {
        const sign = JSON.parse(row.payload) as Head & { attended: number };
        const text = words("sign", log, key, last.seq, last.hash, sign.time, sign.attended);
        checkSignature(header, text, sign.signature);
        signed = Math.max(signed, row.seq);
      } else if (row.kind === "archive") {
        excused = Math.max(excused, archived(header, last, row.payload));
      }
      last = row;
    }
  }
  assert(missing <= excused, "the first rows are missing");

  const has = (among: Segment[], seq: number, hash: string): boolean =>
    among.some(({ rows }) => rows.some((row) => row.seq === seq && row.hash === hash));
  assert.deepEqual([head.log, head.key], [log, key]);
  const text = words("checkpoint", log, key, head.rows, head.head, head.time);
  checkSignature(first.header, text, head.signature);
  assert(has(segments, head.rows, head.head), "the head's row is missing");
  assert(!head.stop || has(all, head.stop.seq, head.stop.hash), "the stop's row is missing");
  return { rows: last.seq, signed_rows: signed, key };
}

const expand = (secret: Buffer, text: string): Buffer =>
  Buffer.from(crypto.hkdfSync("sha256", secret, NONE, text, 32));

/** RFC 9180's labelled HKDF steps for one suite. Each output is a single block. */
function labelled(suite: Buffer) {
  const mac = (key: Buffer, ...parts: (string | Buffer)[]): Buffer =>
    parts.reduce((hmac, part) => hmac.update(part), crypto.createHmac("sha256", key)).digest();
  return {
    extract: (salt: Buffer, label: string, ikm: string | Buffer): Buffer =>
      mac(salt, "HPKE-v1", suite, label, ikm),
    expand: (prk: Buffer, label: string, info: string | Buffer): Buffer =>
      mac(prk, hex("0020"), "HPKE-v1", suite, label, info, hex("01")),
  };
}

/** HPKE's receiving side in base mode, as far as the export that starts a ratchet. */
function exported(seed: Buffer, header: Header, enc: Buffer, info: string): Buffer {
  const kem = labelled(Buffer.concat([Buffer.from("KEM"), hex("0020")]));
  const hpke = labelled(Buffer.concat([Buffer.from("HPKE"), hex("00200001ffff")]));
  const ikm = expand(seed, words("reading key"));
  const scalar = kem.expand(kem.extract(NONE, "dkp_prk", ikm), "sk", NONE);
  const pkcs8 = Buffer.concat([hex("302e020100300506032b656e04220420"), scalar]);
  const privateKey = crypto.createPrivateKey({ key: pkcs8, format: "der", type: "pkcs8" });
  const dh = crypto.diffieHellman({ privateKey, publicKey: publicKey("X25519", enc) });
  const parties = Buffer.concat([enc, hex(header.keys.x25519)]);
  const shared = kem.expand(kem.extract(NONE, "eae_prk", dh), "shared_secret", parties);
  const context = Buffer.concat([
    hex("00"),
    hpke.extract(NONE, "psk_id_hash", NONE),
    hpke.extract(NONE, "info_hash", info),
  ]);
  const exporter = hpke.expand(hpke.extract(shared, "secret", NONE), "exp", context);
  return hpke.expand(exporter, "sec", "ratchet");
}

function* decrypt(seed: Buffer, { header, rows }: Segment): Generator {
  let secret: Buffer = NONE;
  for (const { seq, kind, payload } of rows) {
    const place = words("row", header.log, seq);
    const bytes = Buffer.from(payload, "base64");
    secret = kind === "cipher" ? exported(seed, header, bytes, place) : expand(secret, "next");
    if (kind === "entry") {
      const key = expand(secret, "key");
      const options = { authTagLength: 16 };
      const cipher = crypto.createDecipheriv("chacha20-poly1305", key, Buffer.alloc(12), options);
      cipher.setAAD(Buffer.from(place), { plaintextLength: bytes.length - 16 });
      cipher.setAuthTag(bytes.subarray(-16));
      const plain = Buffer.concat([cipher.update(bytes.subarray(0, -16)), cipher.final()]);
      yield JSON.parse(plain.toString());
    }
  }
}

const [dir = ".", seed] = process.argv.slice(2);
const head = JSON.parse(readFileSync(join(dir, "head.json"), "utf8")) as Head;
const names = readdirSync(dir).filter((name) => /^\d{16}\.log$/.test(name));
const segments = names.sort().map((name) => readSegment(dir, name));
const earlier = join(dir, "earlier.json");
const word = existsSync(earlier) ? readFileSync(earlier, "utf8") : undefined;
const report = verify(head, segments, word);
const entries = seed ? segments.flatMap((segment) => [...decrypt(hex(seed), segment)]) : [];
console.log(JSON.stringify({ ...report, entries }));
