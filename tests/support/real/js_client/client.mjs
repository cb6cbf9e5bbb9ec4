// One Matrix device on matrix-js-sdk, the library under Element Web, which obeys one JSON line at a time.

import { Console } from "node:console";
import { createCipheriv, createDecipheriv, createHash, randomBytes } from "node:crypto";
import { createInterface } from "node:readline";

// Standard output carries the replies, so the SDK's log must stay off it.
globalThis.console = new Console(process.stderr);

// The SDK is written for Node 22. It is imported below, and not above, so that this comes first.
Promise.withResolvers ??= () => {
  const parts = {};
  parts.promise = new Promise((resolve, reject) => Object.assign(parts, { resolve, reject }));
  return parts;
};

const sdk = await import("matrix-js-sdk");
const { EventShieldColour, EventShieldReason, OnlySignedDevicesIsolationMode } = await import(
  "matrix-js-sdk/lib/crypto-api/index.js"
);

let client, crypto, storageKey;
const events = new Map();

const unpadded = (bytes) => bytes.toString("base64").replace(/=+$/, "");
const sha256 = (bytes) => unpadded(createHash("sha256").update(bytes).digest());
const through = (cipher, bytes) => Buffer.concat([cipher.update(bytes), cipher.final()]);

async function describe(event) {
  await client.decryptEventIfNeeded(event);
  const info = await crypto.getEncryptionInfoForEvent(event);
  return {
    id: event.getId(),
    sender: event.getSender(),
    type: event.getType(),
    content: event.getOriginalContent(),
    relation: event.getWireContent()["m.relates_to"] ?? {},
    encrypted: event.isEncrypted(),
    failure: event.decryptionFailureReason,
    shield: info && info.shieldColour !== EventShieldColour.NONE ? EventShieldReason[info.shieldReason] : null,
  };
}

const commands = {
  async start({ url, user_id, device_id, token, signed_only }) {
    client = sdk.createClient({
      baseUrl: url,
      userId: user_id,
      deviceId: device_id,
      accessToken: token,
      cryptoCallbacks: {
        cacheSecretStorageKey: (id, _, key) => (storageKey = [id, key]),
        getSecretStorageKey: async () => storageKey,
      },
    });
    await client.initRustCrypto({ useIndexedDB: false });
    crypto = client.getCrypto();
    if (signed_only) crypto.setDeviceIsolationMode(new OnlySignedDevicesIsolationMode());
    client.on(sdk.ClientEvent.Event, (event) => {
      if (event.getRoomId() && !event.isState()) events.set(event.getId(), event);
    });
    const synced = Promise.withResolvers();
    client.on(sdk.ClientEvent.Sync, (state) => state === sdk.SyncState.Prepared && synced.resolve());
    await client.startClient({ initialSyncLimit: 100 });
    await synced.promise;
  },

  async cross_sign() {
    // An account's first identity needs no password.
    await crypto.bootstrapCrossSigning({ authUploadDeviceSigningKeys: (upload) => upload(null) });
  },

  async set_up_recovery() {
    const key = await crypto.createRecoveryKeyFromPassphrase();
    await crypto.bootstrapSecretStorage({ setupNewSecretStorage: true, createSecretStorageKey: async () => key });
    return key.encodedPrivateKey;
  },

  async devices({ user_id }) {
    const signed = {};
    for (const id of (await crypto.getUserDeviceInfo([user_id])).get(user_id)?.keys() ?? []) {
      signed[id] = (await crypto.getDeviceVerificationStatus(user_id, id)).signedByOwner;
    }
    return signed;
  },

  async create_room({ invite, direct }) {
    const encryption = { type: "m.room.encryption", state_key: "", content: { algorithm: "m.megolm.v1.aes-sha2" } };
    return (await client.createRoom({ invite, is_direct: direct, initial_state: [encryption] })).room_id;
  },

  async join({ room }) {
    await client.joinRoom(room);
  },

  async members({ room }) {
    return (client.getRoom(room)?.getJoinedMembers() ?? []).map((member) => member.userId);
  },

  async send({ room, type, content }) {
    return (await client.sendEvent(room, type, content)).event_id;
  },

  async events({ room }) {
    return Promise.all([...events.values()].filter((event) => event.getRoomId() === room).map(describe));
  },

  async upload({ data }) {
    // The second half of the IV is the counter, which starts at zero.
    const [key, iv] = [randomBytes(32), Buffer.concat([randomBytes(8), Buffer.alloc(8)])];
    const sealed = through(createCipheriv("aes-256-ctr", key, iv), Buffer.from(data, "base64"));
    const uploaded = await client.uploadContent(sealed, { type: "application/octet-stream", includeFilename: false });
    return {
      v: "v2",
      url: uploaded.content_uri,
      key: { kty: "oct", alg: "A256CTR", ext: true, key_ops: ["encrypt", "decrypt"], k: key.toString("base64url") },
      iv: unpadded(iv),
      hashes: { sha256: sha256(sealed) },
    };
  },

  async download({ file }) {
    const { kty, alg, ext, key_ops, k } = file.key;
    const usable = ["encrypt", "decrypt"].every((operation) => key_ops.includes(operation));
    if (file.v !== "v2" || kty !== "oct" || alg !== "A256CTR" || ext !== true || !usable) {
      throw new Error("the file's key is not as the specification requires");
    }
    const url = client.mxcUrlToHttp(file.url, undefined, undefined, undefined, false, true, true);
    const response = await fetch(url, { headers: { Authorization: `Bearer ${client.getAccessToken()}` } });
    if (!response.ok) throw new Error(`the download gave HTTP ${response.status}`);
    const sealed = Buffer.from(await response.arrayBuffer());
    if (sha256(sealed) !== file.hashes.sha256) throw new Error("the file does not match its hash");
    const cipher = createDecipheriv("aes-256-ctr", Buffer.from(k, "base64url"), Buffer.from(file.iv, "base64"));
    return through(cipher, sealed).toString("base64");
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { command, ...parameters } = JSON.parse(line);
  const reply = await commands[command](parameters).then(
    (result) => ({ result: result ?? null }),
    (error) => ({ error: error.stack ?? String(error) }),
  );
  process.stdout.write(`${JSON.stringify(reply)}\n`);
}
process.exit(); // The sync loop would outlive a test run that was killed.
