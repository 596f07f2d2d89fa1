// Drives Chromium as a person would. Each line of input is one step, and gets one line in reply.
//
// usage: browser.js CHROMIUM

import { createInterface } from "node:readline";

import { chromium } from "playwright-core";

interface Step {
  id: number;
  method: string;
  params: [string, string];
}

const browser = await chromium.launch({
  executablePath: process.argv[2] ?? "chromium",
  args: ["--disable-gpu", "--disable-quic", "--no-first-run"],
});
const page = await browser.newPage({ viewport: { width: 1180, height: 720 }, locale: "en-GB" });
page.setDefaultTimeout(60_000);

/** Uncaught errors, breaches of the policy, and every address that was asked for. */
const [faults, requested] = [[] as string[], new Set<string>()];
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (message) => {
  if (/Content Security Policy|TrustedHTML/.test(message.text())) faults.push(message.text());
});
page.on("request", (request) => requested.add(new URL(request.url()).origin));

const devtools = await page.context().newCDPSession(page);
await devtools.send("WebAuthn.enable");
const { authenticatorId } = await devtools.send("WebAuthn.addVirtualAuthenticator", {
  options: { protocol: "ctap2", transport: "usb", hasUserVerification: true, isUserVerified: true },
});

const top = async () => ((await page.locator("dialog").count()) > 0 ? page.locator("dialog") : page);
const text = (wanted: string) => page.getByText(wanted).filter({ visible: true }).first();

const steps: Record<string, (first: string, second: string) => Promise<unknown>> = {
  open: (url) => page.goto(url).then(() => null),
  see: (wanted) => text(wanted).waitFor(),
  miss: (unwanted) => text(unwanted).waitFor({ state: "detached" }),
  click: async (name) => (await top()).getByRole("button", { name, exact: true }).first().click(),
  type: async (label, value) => (await top()).getByLabel(label).first().fill(value),
  check: (label) => page.getByLabel(label).check(),
  choose: (label, value) => page.getByLabel(label).selectOption(value),
  press: (key) => page.keyboard.press(key),
  run: (body) => page.evaluate(`(async () => { ${body} })()`),
  verifies: (yes) => devtools.send("WebAuthn.setUserVerified", { authenticatorId, isUserVerified: yes === "yes" }),
  trouble: async () => ({ faults, requested: [...requested], stored: await page.context().storageState() }),
  photograph: async (path) => {
    for (const colorScheme of ["dark", "light"] as const) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({ path: `${path}-${colorScheme}.png` });
    }
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line) as Step;
  const reply = await (steps[method]?.(...params) ?? Promise.reject(new Error(`no step ${method}`))).then(
    (result) => ({ result: result ?? null }),
    async (error: unknown) => ({ error: `${String(error)}\n${await page.innerText("body")}\n${faults.join()}` }),
  );
  console.log(JSON.stringify({ jsonrpc: "2.0", id, ...reply }));
}
await browser.close();
