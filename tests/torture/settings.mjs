// The gateways' settings.

export const leaseMs = 400;
export const upstreamTimeoutMs = 1000;
export const limit = { count: 12, windowMs: 1000 };
export const secret = Buffer.from("the fault campaign's own secret.");

const secrets = `["whsec_${secret.toString("base64")}"]`;
const lease = `"${leaseMs}ms"`;
const retry = JSON.stringify([...Array(20).fill("100ms"), ...Array(80).fill("1s")]);

/** Wrong settings, each of which one check of the audit has to notice. */
export const plants = {
  "shared-replies": 'idempotency.ignore_headers = ["*"]\nidempotency.ignore_cookies = ["*"]',
  // The well-behaved callers alone stay below this rate.
  starvation: 'limits = ["planted"]\nlimit.planted = { rate = "300/s", by = [] }',
};

export const defaultSettings = `
[[route]]
match = "POST /hooks"
webhook = { provider = "standard", secrets = ${secrets} }
`;

/**
 * Leases and pauses are short, so that traffic flows again soon after each fault. `edition` changes a header, so that
 * each reload has something to do.
 */
export const commonSettings = (edition) => `
upstream_timeout = "${upstreamTimeoutMs}ms"
trusted_proxies = ["127.0.0.1/32"]
idempotency.lease = ${lease}
idempotency.wait = "50ms"

[limit.everyone]
rate = "${limit.count}/${limit.windowMs / 1000}s"
by = []
on_store_failure = "deny"

[[route]]
match = "GET /limited"
limits = ["everyone"]

[[route]]
match = "POST /payments"
set_headers = { X-Edition = "${edition}" }

[[route]]
match = "POST /hooks"
webhook = { provider = "standard", secrets = ${secrets}, lease = ${lease}, retry = ${retry}, concurrency = 16 }
`;

export const sharedSettings = (edition, { counters, recipient }) => `
counters = "${counters}"
counters_timeout = "1s"
${commonSettings(edition)}
[[route]]
match = "POST /orders"
idempotency = { mode = "transactional", required = true }

[destination.warehouse]
url = "${recipient}"
secrets = ${secrets}
lease = ${lease}
timeout = "2s"
retry = ${retry}
`;
