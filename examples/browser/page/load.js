import init, { Chat, Files } from "./minke.js";

// wasm32 has 4 GiB of addresses, and no allocation may take half of them.
const MAX_BYTES = 2e9;

/** Loads a model from the files that a user has picked, and returns a `Chat` with it. `exact` computes in F32 throughout. */
export async function load(picked, { exact = false } = {}) {
  const bytes = picked.reduce((sum, file) => sum + file.size, 0);
  if (bytes > MAX_BYTES) {
    const size = `${(bytes / 1e9).toFixed(1)} GB`;
    throw new Error(`these files have ${size}, and a page holds 2 GB; pick a smaller model, or use minke serve`);
  }
  await init();
  const files = new Files();
  try {
    for (const file of picked) files.add(file.name, new Uint8Array(await file.arrayBuffer()));
  } catch (error) {
    files.free();
    throw error;
  }
  return Chat.load(files, exact);
}
