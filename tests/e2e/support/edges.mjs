// The headers that CDNs and balancers add to a request. Each function gives them for try 1 or 2. Between the two the
// client has moved to another network, and so reaches another edge server.

import { randomBytes, randomUUID } from "node:crypto";

const hex = (bytes) => randomBytes(bytes).toString("hex");
const traceparent = () => `00-${hex(16)}-${hex(8)}-01`;

const places = {
  1: { ip: "192.0.2.7", country: "DE", region: "BE", city: "Berlin", zone: "Europe/Berlin", edge: "fra", asn: 64496 },
  2: { ip: "2001:db8::9", country: "FR", region: "IDF", city: "Paris", zone: "Europe/Paris", edge: "cdg", asn: 64497 },
};

const added = {
  Cloudflare: (n, { ip, country, region, city, zone, edge }) => ({
    "cf-ray": `${hex(8)}-${edge}`,
    "cf-connecting-ip": ip,
    "true-client-ip": ip,
    "cf-ipcountry": country,
    "cf-ipcity": city,
    "cf-iplatitude": 50 + n,
    "cf-iplongitude": 10 + n,
    "cf-region": city,
    "cf-region-code": region,
    "cf-postal-code": 10_000 + n,
    "cf-timezone": zone,
    "cf-visitor": '{"scheme":"https"}',
    "cdn-loop": `cloudflare; loops=${n}`,
  }),
  CloudFront: (n, { ip, country, region, city, zone, asn }) => ({
    "x-amz-cf-id": hex(28),
    "x-amzn-trace-id": `Root=1-${hex(4)}-${hex(12)}`,
    via: `2.0 ${hex(16)}.cloudfront.net (CloudFront)`,
    "cloudfront-forwarded-proto": "https",
    "cloudfront-viewer-address": `${ip}:${40_000 + n}`,
    "cloudfront-viewer-asn": asn,
    "cloudfront-viewer-country": country,
    "cloudfront-viewer-country-region": region,
    "cloudfront-viewer-city": city,
    "cloudfront-viewer-time-zone": zone,
    "cloudfront-viewer-http-version": `${n + 1}.0`,
    "cloudfront-viewer-tls": `TLSv1.3:TLS_AES_128_GCM_SHA256:${n === 1 ? "fullHandshake" : "sessionResumed"}`,
    "cloudfront-viewer-ja4-fingerprint": hex(12),
  }),
  Fastly: (n, { ip, edge }) => ({
    "fastly-client-ip": ip,
    "fastly-ff": `${hex(16)}!${edge}!cache-${edge}${n}`,
    "fastly-ssl": 1,
    "x-forwarded-server": `cache-${edge}${n}`,
    "x-timer": `S${1_800_000_000 + n}.250000,VS0`,
    "x-varnish": 323_000 + n,
    "cdn-loop": Array(n).fill("Fastly").join(", "),
    // A shield adds this one, and only some requests pass one.
    ...(n === 2 && { "fastly-client": 1 }),
  }),
  Akamai: (n, { ip, country, city }) => ({
    "true-client-ip": ip,
    "akamai-origin-hop": n,
    "akamai-grn": `0.${hex(4)}.${n}.${hex(4)}`,
    "x-akamai-edgescape": `country_code=${country},city=${city}`,
    "x-akamai-config-log-detail": "true",
    "x-akamai-sr-hop": n,
    via: `1.1 v${n}-akamaitech.net(ghost) (AkamaiGHost)`,
    "cache-control": "no-cache, max-age=0",
    pragma: "no-cache",
  }),
  "Azure Front Door": (n, { ip }) => ({
    "x-azure-clientip": ip,
    "x-azure-socketip": ip,
    "x-azure-ref": hex(24),
    "x-azure-requestchain": `hops=${n}`,
    "x-azure-fdid": "0c6f1d52-7f0a-4c55-9d3e-5a1b2c3d4e5f",
    via: `${n}.0 Azure`,
  }),
  "Google's balancer": () => ({
    "x-cloud-trace-context": `${hex(16)}/1;o=1`,
    traceparent: traceparent(),
    via: "1.1 google",
  }),
  Envoy: (n, { ip }) => ({
    "x-request-id": randomUUID(),
    "x-envoy-attempt-count": n,
    "x-envoy-expected-rq-timeout-ms": 15_000 / n,
    "x-envoy-external-address": ip,
    "x-b3-traceid": hex(16),
    "x-b3-spanid": hex(8),
    "x-b3-parentspanid": hex(8),
    "x-b3-sampled": n - 1,
    ...(n === 2 && { "x-envoy-is-timeout-retry": "true" }),
  }),
  Heroku: (n) => ({
    "x-request-id": randomUUID(),
    "x-request-start": 1_800_000_000_000 + n,
    "x-forwarded-port": 443,
    "connect-time": n,
    "total-route-time": n,
    via: "1.1 vegur",
  }),
  Vercel: (n, { ip, country, region, city, zone, edge, asn }) => ({
    "x-vercel-id": `${edge}1::${hex(12)}`,
    "x-vercel-forwarded-for": ip,
    "x-vercel-proxied-for": ip,
    "x-vercel-ip-as-number": asn,
    "x-vercel-ip-country": country,
    "x-vercel-ip-country-region": region,
    "x-vercel-ip-city": city,
    "x-vercel-ip-timezone": zone,
    "x-vercel-ja4-digest": hex(12),
    "x-vercel-proxy-signature": `Bearer ${hex(32)}`,
    "x-vercel-proxy-signature-ts": 1_800_000_000 + n,
    "x-vercel-deployment-url": `shop-${n}.vercel.app`,
    "x-real-ip": ip,
    forwarded: `for="${ip}";host=shop.example;proto=https;sig=${hex(16)}`,
  }),
  Fly: (n, { ip, edge }) => ({
    "fly-client-ip": ip,
    "fly-region": edge,
    "fly-request-id": `${hex(13)}-${edge}`,
    "fly-traceparent": traceparent(),
    "fly-tracestate": `fly=${n}`,
    "fly-forwarded-port": 443,
    "x-forwarded-ssl": "on",
    "x-request-start": `t=${1_800_000_000_000_000 + n}`,
    via: `${n} fly.io`,
  }),
};

export const edges = Object.keys(added);

export function headersOf(edge, n) {
  return { "x-forwarded-for": places[n].ip, "x-forwarded-proto": "https", ...added[edge](n, places[n]) };
}
