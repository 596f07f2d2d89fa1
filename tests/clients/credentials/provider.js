// oidc-provider on loopback, whose one user agrees to everything. Prints its issuer, and then the
// type of each grant. It rotates refresh tokens, and ends a login when a spent one comes again.
import { once } from "node:events";
import { createServer } from "node:http";
import process from "node:process";

import Provider, { errors } from "oidc-provider";

const resource = process.argv[2];
const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;
const say = (fact) => process.stdout.write(`${JSON.stringify(fact)}\n`);

const provider = new Provider(issuer, {
  clients: [
    {
      client_id: "robot:1",
      client_secret: "a secret+with/odd%signs",
      grant_types: ["client_credentials"],
      redirect_uris: [],
      response_types: [],
    },
  ],
  rotateRefreshToken: true,
  features: {
    clientCredentials: { enabled: true },
    devInteractions: { enabled: false },
    registration: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo(_, asked) {
        if (asked !== resource) throw new errors.InvalidTarget();
        return { scope: "tools", audience: resource, accessTokenFormat: "jwt" };
      },
    },
  },
});
provider.on("grant.success", (context) => say({ grant: context.oidc.params.grant_type }));

const protocol = provider.callback();
server.on("request", async (request, response) => {
  if (!request.url.startsWith("/interaction/")) return protocol(request, response);
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId: "owner", clientId: params.client_id });
  grant.addOIDCScope("offline_access");
  grant.addResourceScope(resource, "tools");
  const result = { login: { accountId: "owner" }, consent: { grantId: await grant.save() } };
  await provider.interactionFinished(request, response, result);
});
say({ issuer });
