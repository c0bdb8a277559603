#include "rules/known_headers.hpp"

#include "rules/name_patterns.hpp"

namespace semel::rules {

// A vendor's prefix is never listed whole, since the same prefix carries identities: X-Forwarded-User,
// Cf-Access-Jwt-Assertion, X-Amzn-Oidc-Identity, AWSELBAuthSessionCookie.

bool changes_between_retries(std::string_view header) {
  static const NamePatterns names(R"(
    request-id *-request-id x-requestid correlation-id *-correlation-id x-unique-id request-context traceparent
    tracestate baggage correlation-context *-trace-id x-traceid b3 x-b3-* x-ot-span-context ot-tracer-*
    x-cloud-trace-context grpc-trace-bin sentry-trace x-datadog-* newrelic x-newrelic-* elastic-apm-traceparent
    x-dynatrace x-dtpc x-instana-* x-honeycomb-trace sw8 sw8-*

    *retry-count *retry-attempt x-retry x-retry-num x-attempt *attempt-count x-attempt-number amz-sdk-request
    amz-sdk-invocation-id grpc-previous-rpc-attempts grpc-timeout x-request-timeout early-data date x-date
    x-amz-date x-ms-date x-timestamp x-request-timestamp x-request-start x-queue-start

    user-agent *-user-agent x-stainless-* x-stripe-client-telemetry x-goog-api-client accept-encoding cache-control
    pragma priority dnt sec-gpc sec-fetch-* sec-ch-* save-data rtt downlink ect device-memory viewport-width
    upgrade-insecure-requests content-digest content-md5

    via cdn-loop x-forwarded-for x-original-forwarded-for x-forwarded-proto x-forwarded-scheme x-forwarded-port
    x-forwarded-ssl x-forwarded-server x-scheme x-real-ip *-client-ip x-varnish x-timer cf-ray cf-connecting-ip
    cf-connecting-ipv6 cf-pseudo-ipv4 cf-visitor cf-ew-via cf-ip* cf-region cf-region-code cf-metro-code
    cf-postal-code cf-timezone x-amz-cf-id cloudfront-forwarded-proto cloudfront-is-* cloudfront-viewer-address
    cloudfront-viewer-asn cloudfront-viewer-city cloudfront-viewer-country* cloudfront-viewer-latitude
    cloudfront-viewer-longitude cloudfront-viewer-metro-code cloudfront-viewer-postal-code
    cloudfront-viewer-time-zone cloudfront-viewer-header-* cloudfront-viewer-http-version cloudfront-viewer-tls
    cloudfront-viewer-ja3-fingerprint cloudfront-viewer-ja4-fingerprint x-amzn-tls-version x-amzn-tls-cipher-suite
    fastly-ff fastly-client fastly-ssl fastly-orig-accept-encoding akamai-origin-hop akamai-grn x-akamai-edgescape
    x-akamai-config-log-detail x-akamai-sr-hop x-azure-ref x-azure-clientip x-azure-socketip x-azure-requestchain*
    x-azure-ja4-fingerprint x-appgw-* x-arr-log-id x-client-port x-envoy-attempt-count
    x-envoy-expected-rq-timeout-ms x-envoy-is-timeout-retry x-envoy-external-address x-envoy-internal
    x-envoy-decorator-operation x-envoy-peer-metadata* connect-time total-route-time x-vercel-id x-vercel-ip-*
    x-vercel-forwarded-for x-vercel-proxied-for x-vercel-proxy-signature* x-vercel-ja4-digest
    x-vercel-deployment-url fly-region fly-forwarded-* fly-traceparent fly-tracestate)");
  return names.matches(header);
}

bool cookie_changes_between_retries(std::string_view cookie) {
  static const NamePatterns names(R"(
    AWSALB AWSALBCORS AWSALBTG AWSALBTGCORS AWSALBAPP-* AWSELB AWSELBCORS GCLB GCILB ARRAffinity ARRAffinitySameSite
    ApplicationGatewayAffinity* ASLBSA ASLBSACORS INGRESSCOOKIE SERVERID BIGipServer* heroku-session-affinity
    __cf_bm __cflb __cfruid _cfuvid cf_clearance _abck ak_bmsc bm_sv bm_sz bm_mi incap_ses_* visid_incap_* datadome
    aws-waf-token

    _ga _ga_* _gid _gat _gat_* _gac_* _gcl_* __utm* __gads __gpi _fbp _fbc _uetsid _uetvid _clck _clsk _ttp _hj*
    __hstc __hssc __hssrc hubspotutk ajs_anonymous_id ajs_user_id amp_* mp_*_mixpanel ph_*_posthog _pk_id* _pk_ses*
    _pk_ref* _dd_s ai_session ai_user _hp2_* _ym_* s_cc s_sq AMCV_* AMCVS_* dtCookie dtPC rxVisitor rxvt
    __stripe_mid __stripe_sid OptanonConsent)");
  return names.matches(cookie);
}

bool looks_like_credential(std::string_view header) {
  static const NamePatterns secrets(R"(
    *authorization* *authentication* *auth *token* *session* *secret* *jwt* *csrf* *xsrf* *api-key *apikey *auth-key
    *access-key *app-key *application-key *subscription-key *private-key)");
  static const NamePatterns others(R"(
    *page-token *paging-token *next-token *continuation-token *sync-token *tokens* *-user *-user-id *-email)");
  return secrets.matches(header) && !others.matches(header);
}

bool guards_against_forgery(std::string_view header) {
  static const NamePatterns names("*csrf* *xsrf*");
  return names.matches(header);
}

bool is_request_signature(std::string_view header) {
  static const NamePatterns names("*signature* dpop");
  return names.matches(header);
}

}  // namespace semel::rules
