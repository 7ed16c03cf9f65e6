// npm's oidc-provider on loopback. Arguments: the folder that it is installed in, and JSON settings.

import { createServer } from "node:http";
import { createRequire } from "node:module";
import { generateKeyPairSync } from "node:crypto";
import { pathToFileURL } from "node:url";

const { port, client, accounts, options } = JSON.parse(process.argv[3]);
const installed = createRequire(`${process.argv[2]}/`).resolve("oidc-provider");
const { Provider } = await import(pathToFileURL(installed));
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(`http://127.0.0.1:${port}`, {
  clients: [client],
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["only for tests"] },
  pkce: { required: () => true },
  claims: { email: ["email", "email_verified"], profile: ["name", "upn"], groups: ["groups"] },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, ...accounts[sub] }) }),
  ...options,
});
// Its own pages ask for a font from another host.
provider.use(async (context, next) => {
  await next();
  if (typeof context.body === "string") context.body = context.body.replace(/@import url\(.*?\);/g, "");
});
createServer(provider.callback()).listen(port, "127.0.0.1", () => console.log("listening"));
