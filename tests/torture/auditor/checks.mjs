// The promises. Each check calls `violation` for what breaks one, and says how much it judged, if it applies.

const isAcknowledged = ({ receipts }) => receipts.length > 0;
const isSuccess = (outcome) => /^2\d\dr?$/.test(outcome);

function atMostOnce({ effects }, violation) {
  for (const [id, all] of effects) if (all.length > 1) violation(`key ${id} has the effects ${all.join(", ")}`);
  return `${effects.size} keys`;
}

function exactlyOnce({ keys, effects, tables }, violation) {
  const orders = keys.filter(({ kind }) => kind === "order");
  for (const { id, unknown } of orders) {
    const count = effects.get(id)?.length ?? 0;
    if (count !== 1) violation(`order ${id} has ${count} effects`);
    if (unknown) violation(`order ${id} was answered with an unknown outcome`);
  }
  return tables && `${orders.length} orders`;
}

function receiptsReplay({ keys, effects }, violation) {
  const acknowledged = keys.filter(isAcknowledged);
  for (const { id, kind, receipts, fresh, notReplayed, replayedAtEnd } of acknowledged) {
    const name = `${kind} ${id}`;
    if (receipts.length > 1) violation(`${name} has the receipts ${receipts.join(" and ")}`);
    if (notReplayed) violation(`${name} was acknowledged, and later answered with ${notReplayed}`);
    else if (!replayedAtEnd) violation(`${name} was not replayed at the end`);
    if (kind === "webhook") {
      if (fresh > 1) violation(`${name} was accepted as new ${fresh} times`);
    } else if (!effects.get(id)?.some((effect) => receipts[0].endsWith(` /${id} "${effect}"`))) {
      violation(`${name} has the receipt ${receipts[0]}, which is of none of its effects`);
    }
  }
  return `${acknowledged.length} receipts`;
}

function messagesArrive({ keys, events, tables }, violation) {
  const webhooks = keys.filter((key) => key.kind === "webhook" && isAcknowledged(key));
  for (const { id } of webhooks) if (!events.has(id)) violation(`webhook ${id} never arrived`);
  for (const [id, bodies] of events) {
    if (bodies.some((body) => ![`{"id":${id}}`, `{"id":${id}}+100000`].includes(body)))
      violation(`webhook ${id} arrived as ${bodies}`);
    if (tables && bodies.length > 1) violation(`webhook ${id} passed inbox_accept ${bodies.length} times`);
  }

  const { orders = [], deliveries = [] } = tables ?? {};
  const awaited = new Map(orders.map((order) => [order.effect, order]));
  const reached = new Map();
  const disorder = [];
  for (const { effect, lane, place } of deliveries) {
    if (!awaited.delete(effect)) violation(`message ${effect} was applied twice, or its order never committed`);
    if (place < reached.get(lane)) disorder.push(`message ${place} of lane ${lane} came after ${reached.get(lane)}`);
    reached.set(lane, place);
  }
  for (const { id } of awaited.values()) violation(`the message of order ${id} never arrived`);
  disorder.forEach((text) => violation(text));
  return `${webhooks.length} webhooks, ${orders.length} ordered messages`;
}

function stockAddsUp({ tables }, violation) {
  if (!tables) return undefined;
  const sales = new Map();
  for (const { sku, sold } of tables.orders) sales.set(sku, (sales.get(sku) ?? 0) + sold);
  for (const { sku, units, available, held } of tables.supplies) {
    const sold = sales.get(sku) ?? 0;
    if (sold > units) violation(`item ${sku} had ${units} units, and ${sold} were sold`);
    else if (sold + held + available !== units)
      violation(`item ${sku} has ${available} of ${units} left after ${sold} sold and ${held} held`);
  }
  const refused = tables.orders.filter(({ sold }) => sold === 0).length;
  const stillHeld = tables.supplies.filter(({ held }) => held > 0).length;
  return `${sales.size} items, ${refused} orders refused, ${stillHeld} items held since a step of the clock`;
}

/**
 * An admission was decided between its sending and its arrival. So it certainly counts in a window that holds both,
 * unless the counters were lost in between.
 */
function limitHolds({ limit, admissions, losses }, violation) {
  if (!limit) return undefined;
  const { count, windowMs } = limit;
  const roundingMs = 5;
  let fullest = 0;
  admissions.sort((a, b) => a.from - b.from);
  for (const [first, { from }] of admissions.entries()) {
    const nextLoss = losses.find(({ to }) => to >= from)?.from ?? Infinity;
    const end = Math.min(from + windowMs - roundingMs, nextLoss);
    let inside = 0;
    for (let i = first; admissions[i]?.from < end; i++) if (admissions[i].to < end) inside++;
    if (inside > count) violation(`${inside} requests passed a limit of ${count} in the ${end - from} ms from ${from}`);
    fullest = Math.max(fullest, inside);
  }
  if (fullest < count * 0.75) violation(`the limit of ${count} was never approached: no window held over ${fullest}`);
  return `${admissions.length} admissions, at most ${fullest} of ${count} in a window`;
}

function repliesStayPrivate({ lookalikes }, violation) {
  // The gateway drops forwarding headers from a peer that it does not trust, and the reply then belongs to nobody.
  const answered = lookalikes.filter(({ outcome, named }) => isSuccess(outcome) && named !== "nobody");
  for (const { header, caller, named } of answered)
    if (named !== caller) violation(`${caller} got the reply of ${named}, from whom it differs in ${header}`);
  // A key proves something only if one caller had it while another asked.
  const owned = new Set(answered.map(({ id }) => id));
  const refused = lookalikes.filter(({ id, outcome }) => owned.has(id) && outcome === "IDEMPOTENT_REQUEST_MISMATCH");
  if (refused.length === 0) violation("no caller was ever refused another's key");
  const headers = new Set(refused.map(({ header }) => header));
  return `${owned.size} keys, ${refused.length} refusals of other callers, ${headers.size} headers`;
}

function signaturesPass({ staleSignatures, faults }, violation) {
  const steps = faults.filter(({ name }) => name.startsWith("gateway clock"));
  for (const { from, to } of staleSignatures)
    if (!steps.some((step) => step.from <= to && from <= step.to)) violation(`a webhook got 401 at ${to}`);
  return steps.length > 0 && `${staleSignatures.length} refused during ${steps.length} steps`;
}

function wellBehavedAreServed({ isHostile, tries, deaths }, violation) {
  if (!isHostile) return undefined;
  for (const cause of deaths) violation(`the gateway ended with ${cause}`);
  const extents = [];
  let slowestMs = 0;
  for (const group of ["keyed", "unkeyed", "replays", "webhooks"]) {
    const all = tries.get(group) ?? [];
    const failed = all.filter(({ outcome }) => !isSuccess(outcome));
    const extent = `${group} ${all.length - failed.length} of ${all.length}`;
    const causes = [...new Set(failed.map(({ outcome }) => outcome))].join(", ");
    if (all.length === 0) violation(`${group} were never tried`);
    if (failed.length > all.length / 100) violation(`only ${extent} succeeded; the others got ${causes}`);
    extents.push(extent);
    slowestMs = all.reduce((most, { ms }) => Math.max(most, ms), slowestMs);
  }
  return `${extents.join(", ")}; the slowest took ${slowestMs} ms`;
}

function everythingDrains({ keys, left, tables }, violation) {
  for (const [name, records] of Object.entries(left))
    if (records.length > 0) violation(`${name} are left, such as ${JSON.stringify(records[0])}`);
  for (const key of keys)
    if (!isAcknowledged(key) && !(key.kind === "guarded" && key.unknown))
      violation(`${key.kind} ${key.id} ended with ${key.lastOutcome}`);
  for (const kind of ["guarded", "webhook", ...(tables ? ["order"] : [])])
    if (!keys.some((key) => key.kind === kind && isAcknowledged(key))) violation(`no ${kind} request ever succeeded`);
  return `${keys.length} keys, ${keys.filter((key) => !isAcknowledged(key)).length} of them unknown`;
}

export const checks = {
  "never two effects for a key": atMostOnce,
  "exactly one effect in transactional mode": exactlyOnce,
  "receipts replay unchanged": receiptsReplay,
  "no message lost or out of order": messagesArrive,
  "no stock oversold": stockAddsUp,
  "no limit exceeded": limitHolds,
  "no caller sees another's reply": repliesStayPrivate,
  "good signatures pass while the clock is right": signaturesPass,
  "well-behaved callers are served": wellBehavedAreServed,
  "everything drains": everythingDrains,
};
