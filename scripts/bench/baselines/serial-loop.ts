// The baselines of trigger actions: `serial-loop COUNT post URL` and `serial-loop COUNT run PROGRAM` perform COUNT
// actions in sequence, with no storage, and print the actions per second.
const [count, kind, target = ""] = process.argv.slice(2);

async function postMessage(): Promise<void> {
  const headers = { "content-type": "application/json" };
  await (await fetch(target, { method: "POST", headers, body: '{"text":"alert"}' })).text();
}

async function runProgram(): Promise<void> {
  await Bun.spawn([target], { stdio: ["ignore", "ignore", "ignore"] }).exited;
}

const performAction = kind === "post" ? postMessage : runProgram;
const startTime = performance.now();
for (let index = 0; index < Number(count); index++) await performAction();
console.log((Number(count) * 1000) / (performance.now() - startTime));

export {};
