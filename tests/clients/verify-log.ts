// A second implementation of docs/formats/log-format.md, on Node's own cryptography.
//
//   node dist/verify-log.js DIR [SEED...] [--checkpoint FILE]
//
// Prints {rows, signed_rows, key, entries}, or fails. With seeds in hexadecimal, `entries` holds the
// records that they decrypt, each with `keyless` unless it is of format 1. It keeps the whole log in
// memory, and needs every header to be readable.

import assert from "node:assert/strict";
import * as crypto from "node:crypto";
import { existsSync, readFileSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";

interface Row {
  hash: string;
  seq: number;
  kind: string;
  payload: string;
  rest: string;
}

interface Keys {
  ed25519: string;
  x25519: string;
}

interface Rotation {
  from: Keys;
  rows: number;
  head: string;
  old_signature: string;
  new_signature: string;
}

interface Header {
  format: number;
  log: string;
  keys: Keys;
  rotations?: Rotation[];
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
const fingerprint = (keys: Keys): string => sha256(hex(keys.ed25519 + keys.x25519));

function publicKey(crv: string, raw: Buffer): crypto.KeyObject {
  const key = { kty: "OKP", crv, x: raw.toString("base64url") };
  return crypto.createPublicKey({ key, format: "jwk" });
}

const signedBy = (keys: Keys, text: string, signature: Buffer): boolean =>
  crypto.verify(null, Buffer.from(text), publicKey("Ed25519", hex(keys.ed25519)), signature);

function checkSignature(keys: Keys, text: string, signature: string): void {
  assert(signedBy(keys, text, hex(signature)), "false signature");
}

function checkRotation(rotation: Rotation, to: Keys): void {
  const { from, rows, head } = rotation;
  const text = words("rotate", fingerprint(from), fingerprint(to), rows, head);
  checkSignature(from, text, rotation.old_signature);
  checkSignature(to, text, rotation.new_signature);
}

/** Under the keys in `header`, or under earlier ones for a row of their time. */
function checkCheckpoint(header: Header, { log, key, rows, head, time, signature }: Head): void {
  let { keys } = header;
  const rotations = [...(header.rotations ?? [])];
  while (fingerprint(keys) !== key) {
    const rotation = rotations.pop();
    assert(rotation && rows <= rotation.rows, "another key, or one that had been replaced");
    checkRotation(rotation, keys);
    keys = rotation.from;
  }
  checkSignature(keys, words("checkpoint", log, key, rows, head, time), signature);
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
function archived(log: string, keys: Keys, last: { seq: number; hash: string }, json: string): number {
  const { time, through, signature } = JSON.parse(json) as Archive;
  const text = words("archive", log, fingerprint(keys), last.seq, last.hash, time, through);
  checkSignature(keys, text, signature);
  return through;
}

function verify(
  head: Head,
  all: Segment[],
  earlier: string | undefined,
  kept: Head | undefined,
): { rows: number; signed_rows: number; key: string } {
  const from = all.findLastIndex(({ header }) => header.accepts && !header.accepts.restore);
  const segments = all.slice(Math.max(from, 0));
  const [first] = segments;
  const newest = segments.at(-1)?.header;
  assert(first && newest, "no segment");
  const { accepts, previous } = first.header;
  let { log, keys, rotations = [] } = first.header;
  let last = { seq: parseInt(first.name, 10) - 1, hash: previous };
  const missing = from < 0 ? last.seq : 0;
  let excused = missing > 0 && earlier ? archived(log, newest.keys, last, earlier) : 0;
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
    const rotation = header.rotations?.at(-1);
    if (rotation && fingerprint(header.keys) !== fingerprint(keys)) {
      assert.deepEqual([rotation.from, rotation.rows, rotation.head], [keys, last.seq, last.hash]);
      checkRotation(rotation, header.keys);
      keys = header.keys;
      rotations = [...rotations, rotation].slice(-256);
    }
    assert([1, 2].includes(header.format), "an unknown format");
    assert.deepEqual([header.log, header.keys, header.rotations ?? []], [log, keys, rotations]);
    const key = fingerprint(keys);
    assert.deepEqual([parseInt(segment.name, 10), header.previous], [last.seq + 1, last.hash]);
    assert(header.broken === undefined && (!segment.torn || segment === segments.at(-1)));
    for (const row of segment.rows) {
      assert.deepEqual([row.seq, row.hash], [last.seq + 1, sha256(last.hash + row.rest)]);
      assert.equal(row.kind === "segment", row === segment.rows[0]);
      if (row.kind === "sign") {
        const sign = JSON.parse(row.payload) as Head & { attended: number };
        const text = words("sign", log, key, last.seq, last.hash, sign.time, sign.attended);
        checkSignature(keys, text, sign.signature);
        signed = Math.max(signed, row.seq);
      } else if (row.kind === "archive") {
        excused = Math.max(excused, archived(log, keys, last, row.payload));
      }
      last = row;
    }
  }
  assert(missing <= excused, "the first rows are missing");

  const has = (among: Segment[], seq: number, hash: string): boolean =>
    among.some(({ rows }) => rows.some((row) => row.seq === seq && row.hash === hash));
  assert.equal(head.log, log);
  checkCheckpoint(newest, head);
  if (kept) {
    checkCheckpoint(newest, kept);
    const joins = kept.rows === missing && kept.head === previous;
    assert(joins || has(segments, kept.rows, kept.head), "the checkpoint's row is missing");
  }
  assert(has(segments, head.rows, head.head), "the head's row is missing");
  assert(!head.stop || has(all, head.stop.seq, head.stop.hash), "the stop's row is missing");
  return { rows: last.seq, signed_rows: signed, key: fingerprint(keys) };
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

const kem = labelled(Buffer.concat([Buffer.from("KEM"), hex("0020")]));
const hpke = labelled(Buffer.concat([Buffer.from("HPKE"), hex("00200001ffff")]));

function readingKey(seed: Buffer): crypto.KeyObject {
  const ikm = expand(seed, words("reading key"));
  const scalar = kem.expand(kem.extract(NONE, "dkp_prk", ikm), "sk", NONE);
  const pkcs8 = Buffer.concat([hex("302e020100300506032b656e04220420"), scalar]);
  return crypto.createPrivateKey({ key: pkcs8, format: "der", type: "pkcs8" });
}

/** HPKE's receiving side in base mode, as far as the export that starts a ratchet. */
function exported(privateKey: crypto.KeyObject, header: Header, enc: Buffer, info: string): Buffer {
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

function* decrypt(readers: crypto.KeyObject[], { header, rows }: Segment): Generator {
  const addressee = publicKey("X25519", hex(header.keys.x25519));
  const reader = readers.find((key) => crypto.createPublicKey(key).equals(addressee));
  if (!reader) return;
  let secret: Buffer = NONE;
  let keyless: boolean | undefined;
  for (const { seq, kind, payload } of rows) {
    const place = words("row", header.log, seq);
    const bytes = Buffer.from(payload, "base64");
    if (kind === "cipher") {
      const [enc, signature] = [bytes.subarray(0, 32), bytes.subarray(32)];
      const text = words("cipher", header.log, fingerprint(header.keys), seq, enc.toString("hex"));
      keyless = header.format > 1 ? !signedBy(header.keys, text, signature) : undefined;
      secret = exported(reader, header, enc, place);
    } else {
      secret = expand(secret, "next");
    }
    if (kind === "entry") {
      const key = expand(secret, "key");
      const options = { authTagLength: 16 };
      const cipher = crypto.createDecipheriv("chacha20-poly1305", key, Buffer.alloc(12), options);
      cipher.setAAD(Buffer.from(place), { plaintextLength: bytes.length - 16 });
      cipher.setAuthTag(bytes.subarray(-16));
      const plain = Buffer.concat([cipher.update(bytes.subarray(0, -16)), cipher.final()]);
      yield { ...(JSON.parse(plain.toString()) as object), keyless };
    }
  }
}

const given = parseArgs({ options: { checkpoint: { type: "string" } }, allowPositionals: true });
const [dir = ".", ...seeds] = given.positionals;
const readCheckpoint = (file: string): Head => JSON.parse(readFileSync(file, "utf8")) as Head;
const head = readCheckpoint(join(dir, "head.json"));
const kept = given.values.checkpoint ? readCheckpoint(given.values.checkpoint) : undefined;
const names = readdirSync(dir).filter((name) => /^\d{16}\.log$/.test(name));
const segments = names.sort().map((name) => readSegment(dir, name));
const earlier = join(dir, "earlier.json");
const word = existsSync(earlier) ? readFileSync(earlier, "utf8") : undefined;
const report = verify(head, segments, word, kept);
const readers = seeds.map((seed) => readingKey(hex(seed)));
const entries = segments.flatMap((segment) => [...decrypt(readers, segment)]);
console.log(JSON.stringify({ ...report, entries }));
