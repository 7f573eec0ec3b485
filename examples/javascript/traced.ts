// Stockade's own routes, with types made from /openapi.json: a policy, a trace and a receipt.
import createClient from "openapi-fetch";
import type { paths } from "./schema.d.ts";

const api = createClient<paths>({
  baseUrl: process.env.STOCKADE_URL,
  headers: { Authorization: `Bearer ${process.env.STOCKADE_API_KEY}` },
});

function ok<T>(reply: { data?: T; error?: { error: string } }): T {
  if (reply.error) throw new Error(reply.error.error);
  return reply.data as T;
}

async function until<T>(read: () => Promise<T | null | undefined | false>): Promise<T> {
  for (let tries = 0; tries < 240; tries++) {
    const found = await read();
    if (found) return found;
    await new Promise((resolve) => setTimeout(resolve, 250));
  }
  throw new Error("It did not happen within a minute.");
}

const policy = ok(
  await api.PUT("/v1/egress/policies/{name}", {
    params: { path: { name: "example" } },
    body: { allow: ["example.com"], reason: "The TypeScript example." },
  }),
);
const sandbox = ok(await api.POST("/v1/sandboxes", { body: { egress: policy.name } }));
const params = { path: { sandbox_id: sandbox.id } };
const result = ok(await api.POST("/v1/sandboxes/{sandbox_id}/exec", { params, body: { cmd: "echo $((6 * 7))" } }));
if ("error" in result) throw new Error(result.error); // One that came after the reply had begun.
console.log(result.stdout.trim());

const deleted = await api.DELETE("/v1/sandboxes/{sandbox_id}", { params });
ok(deleted);
const deletion_id = deleted.response.headers.get("Deletion-Id") ?? "";
const receipt = await until(async () => {
  const found = ok(await api.GET("/v1/deletions/{deletion_id}", { params: { path: { deletion_id } } }));
  return found.completed_at !== null && found;
});
console.log(`receipt: ${receipt.status}`);

const summary = await until(async () => {
  const trace = ok(await api.GET("/v1/audit/traces/{id}", { params: { path: { id: sandbox.id } } }));
  return trace.summary?.ended && trace.summary;
});
console.log(`trace: ${summary.image?.template}, ${summary.egress_policies[0].policy}, ${summary.ended?.reason}`);
