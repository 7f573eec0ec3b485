// npm's oidc-provider, with a sign-in page. Tests change its accounts, or spoil its ID tokens, in a JSON file.
import { generateKeyPairSync, sign } from "node:crypto";
import { readFileSync } from "node:fs";
import http from "node:http";
import https from "node:https";
import { text } from "node:stream/consumers";
import Provider from "oidc-provider";

const state = () => JSON.parse(readFileSync(process.argv[2], "utf8"));
const { issuer, address, port, pem, client } = state();
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(issuer, {
  clients: [{ ...client, grant_types: ["authorization_code", "refresh_token"] }],
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: ["for tests"] },
  claims: { openid: ["sub"], email: ["email"], groups: ["groups"], amr: null, acr: null },
  features: { devInteractions: { enabled: false }, claimsParameter: { enabled: true } },
  pkce: { required: () => true },
  rotateRefreshToken: true,
  findAccount(_, sub) {
    const groups = state().accounts[sub];
    if (groups) return { accountId: sub, claims: () => ({ sub, email: `${sub}@corp.test`, groups }) };
  },
});

provider.use(async (context, next) => {
  if (context.path.startsWith("/interaction/")) return interact(context);
  await next();
  const { spoil } = state();
  if (spoil && context.body?.id_token) {
    const [header, payload] = context.body.id_token.split(".");
    const claims = { ...JSON.parse(Buffer.from(payload, "base64url")), ...spoil };
    const signed = `${header}.${Buffer.from(JSON.stringify(claims)).toString("base64url")}`;
    context.body.id_token = `${signed}.${sign("sha256", Buffer.from(signed), privateKey).toString("base64url")}`;
  }
});

async function interact(context) {
  if (context.method === "GET") {
    context.type = "html";
    context.body = `<link rel="icon" href="data:,"><form method="post"><input name="user">
      <input type="checkbox" name="otp"><button>Go on</button></form>`;
    return;
  }
  const form = new URLSearchParams(await text(context.req));
  const { params } = await provider.interactionDetails(context.req, context.res);
  const grant = new provider.Grant({ accountId: form.get("user"), clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  const login = { accountId: form.get("user"), amr: form.has("otp") ? ["pwd", "otp"] : ["pwd"] };
  const result = { login, consent: { grantId: await grant.save() } };
  context.status = 303;
  context.redirect(await provider.interactionResult(context.req, context.res, result));
}

const server = pem ? https.createServer({ cert: pem, key: pem }) : http.createServer();
server.on("request", provider.callback()).listen(port, address, () => console.log("listening"));
