-- The twin of rules/algorithms.hpp, for a batch of operations. Times are microseconds, which a double holds exactly.
--
-- KEYS     a counter for each operation
-- ARGV[1]  the time, or nothing for the server's own
-- ARGV[2]  each limit: algorithm, capacity, window, and gcra's unit and drain
-- ARGV[3]  each operation: op, whether it ends its all-or-nothing group, limit, amount, and a charge's stamp and serial
-- It gives, for each operation: verdict, whether it was charged, remaining, retry_after, reset_after and stamp, and then
-- the time.
local call, pack, unpack = redis.call, struct.pack, struct.unpack
local ceil, floor, format, sub = math.ceil, math.floor, string.format, string.sub
local TAKE, PEEK, UNDO, RENEW, ADJUST, BOOK, KEEP = 0, 2, 3, 4, 5, 7, 8

local clock, spare_ms = tonumber(ARGV[1]), 3600000
local own_clock = not clock
if own_clock then
  local time = call('TIME')
  clock, spare_ms = time[1] * 1000000 + time[2], 1000
end

local function lifetime(micros) return format('%.0f', ceil(micros / 1000) + spare_ms) end

local limits = {}
for offset = 1, #ARGV[2], 33 do
  local algorithm, capacity, window, unit, drain = unpack('<Bdddd', ARGV[2], offset)
  limits[#limits + 1] = { algorithm = algorithm, capacity = capacity, window = window, unit = unit, drain = drain,
                          lifetime = lifetime(window), rule = false }
end

-- A sliding log is one string. Its header has the last time, the skew, the total, the index of the first entry that
-- counts and the number of entries. Each entry is an admission's time and the total before it. A short log is read and
-- written whole, and a long one in place, so that a decision never costs more than a few commands.
local SLIDING, HEADER, ENTRY, SHORT, WRAP = 0, 40, 16, 48, 2 ^ 50
local SHORT_END = tostring(HEADER + SHORT * ENTRY - 1)

-- The usual operation is one charge that fits, on a short log. This gives its reply, or else changes nothing.
local function take_from_short_log(limit, key, cost)
  local log = call('GETRANGE', key, '0', SHORT_END)
  local last, skew, total, first, count = clock, 0, 0, 0, 0
  if log ~= '' then last, skew, total, first, count = unpack('<ddddd', log) end
  if count > SHORT or skew ~= 0 or last > clock then return nil end

  local window, oldest, used = limit.window, clock, cost
  while first < count do
    local at, before = unpack('<dd', log, HEADER + first * ENTRY + 1)
    if at > clock - window then
      oldest, used = at, (total - before) % WRAP + cost
      break
    end
    first = first + 1
  end
  if used > limit.capacity then return nil end

  local header = pack('<ddddd', clock, 0, (total + cost) % WRAP, 0, count - first + 1)
  local kept = sub(log, HEADER + first * ENTRY + 1, HEADER + count * ENTRY)
  call('SET', key, header .. kept .. pack('<dd', clock, total), 'PX', limit.lifetime)
  return pack('<BBdddd', 0, 1, limit.capacity - used, 0, oldest + window - clock, clock)
end

-- Most batches have no other operations, and end here, before the rest is set up. A key that comes twice is left to that,
-- which reads and writes it once for all its operations.
local keys, operations, replies, taken = KEYS, ARGV[3], {}, {}
local first = 1
for i = 1, #keys do
  local op, ends_group, limit, amount = unpack('<BBHd', operations, i * 28 - 27)
  local key = keys[i]
  if op ~= TAKE or ends_group == 0 or amount == 0 or limits[limit].algorithm ~= SLIDING or taken[key] then break end
  replies[i] = take_from_short_log(limits[limit], key, amount)
  if not replies[i] then break end
  taken[key], first = true, i + 1
end

local function whole_reply() return table.concat(replies) .. pack('<d', clock) end
if first > #keys then return whole_reply() end

-- A counter's time never runs backwards. If the server's was set back, the counter goes on from where it was.
local function start(limit, key, last, skew)
  local s = { limit = limit, key = key, now = clock + skew, skew = skew, used = 0, changed = false, debt = 0,
              log = false, first = 0, count = 0, total = 0, fresh = 0, oldest = 0 }
  if s.now < last then
    if own_clock then s.skew, s.changed = last - clock, true end
    s.now = last
  end
  return s
end

-- Each algorithm loads a state with "used", and has falls_to, charge, undo and save.

local fixed = {}
function fixed.load(limit, key)
  local stored = call('GET', key)
  if not stored then return start(limit, key, clock, 0) end
  local last, skew, count = unpack('<ddd', stored)
  local s = start(limit, key, last, skew)
  if last >= s.now - s.now % limit.window then s.used = count end
  return s
end
function fixed.falls_to(s) return s.now - s.now % s.limit.window + s.limit.window end
function fixed.charge() end
function fixed.undo(s, cost, stamp)
  if stamp >= s.now - s.now % s.limit.window then s.used, s.changed = math.max(0, s.used - cost), true end
end
function fixed.save(s) call('SET', s.key, pack('<ddd', s.now, s.skew, s.used), 'PX', s.limit.lifetime) end

local gcra = {}
function gcra.load(limit, key)
  local stored = call('GET', key)
  if not stored then return start(limit, key, clock, 0) end
  local last, skew, debt, unit, drain = unpack('<ddddd', stored)
  local s = start(limit, key, last, skew)
  debt = math.max(0, debt - (s.now - last) * drain)
  if unit ~= limit.unit or drain ~= limit.drain then
    debt, s.changed = math.min(ceil(debt / unit), limit.capacity) * limit.unit, true
  end
  s.debt, s.used = debt, ceil(debt / limit.unit)
  return s
end
function gcra.falls_to(s, level) return s.now + ceil((s.debt - level * s.limit.unit) / s.limit.drain) end
function gcra.charge(s, cost) s.debt = s.debt + cost * s.limit.unit end
function gcra.refund(s, debt)
  s.debt = math.max(0, s.debt - debt)
  s.used, s.changed = ceil(s.debt / s.limit.unit), true
end
-- What may have drained since is not given back, since it could be another's charge by now.
function gcra.undo(s, cost, stamp, used_then)
  local limit = s.limit
  local least_since = math.max(cost, used_then - 1) * limit.unit - (s.now - stamp) * limit.drain
  gcra.refund(s, math.max(0, math.min(cost * limit.unit, least_since)))
end
function gcra.save(s)
  local limit = s.limit
  call('SET', s.key, pack('<ddddd', s.now, s.skew, s.debt, limit.unit, limit.drain), 'PX', lifetime(s.debt / limit.drain))
end

-- What this batch charges is "fresh", and becomes one more entry at the end of the log.
local sliding = {}

local function entry(s, i)
  if i >= s.count then return s.now, s.total end
  local offset = HEADER + i * ENTRY
  if i < SHORT then return unpack('<dd', s.log, offset + 1) end
  return unpack('<dd', call('GETRANGE', s.key, offset, offset + ENTRY - 1))
end

-- The first index from "low" that is past "time" and from which at most "level" is used. It is mostly near.
local function search(s, low, time, level)
  local high, step = s.count, 1
  while low < high do
    local probe = step and math.min(low + step, high) - 1 or floor((low + high) / 2)
    local at, before = entry(s, probe)
    if at > time and (s.total + s.fresh - before) % WRAP <= level then
      high, step = probe, nil
    else
      low, step = probe + 1, step and step * 2
    end
  end
  return low
end

function sliding.load(limit, key)
  local log = call('GETRANGE', key, '0', SHORT_END)
  local last, skew, total, first, count = clock, 0, 0, 0, 0
  if log ~= '' then last, skew, total, first, count = unpack('<ddddd', log) end
  local s = start(limit, key, last, skew)
  s.log, s.total, s.fresh, s.count = log, total, 0, count
  local at, before = entry(s, first)
  if at <= s.now - limit.window then
    first = search(s, first + 1, s.now - limit.window, WRAP)
    at, before = entry(s, first)
  end
  s.first, s.oldest, s.used = first, at, (total - before) % WRAP
  return s
end
function sliding.falls_to(s, level)
  if s.used == level + 1 then return s.oldest + s.limit.window end
  if s.fresh > level then return s.now + s.limit.window end
  return entry(s, search(s, s.first, -WRAP * 4, level) - 1) + s.limit.window
end
function sliding.charge(s, cost) s.fresh = s.fresh + cost end
function sliding.save(s)
  local first, count, added = s.first, s.count, ''
  if s.fresh > 0 then count, added = count + 1, pack('<dd', s.now, s.total) end
  local total = (s.total + s.fresh) % WRAP
  if s.count <= SHORT or first > count - first then
    local from = HEADER + first * ENTRY
    local kept = s.count <= SHORT and sub(s.log, from + 1, HEADER + s.count * ENTRY)
      or call('GETRANGE', s.key, from, HEADER + s.count * ENTRY - 1)
    call('SET', s.key, pack('<ddddd', s.now, s.skew, total, 0, count - first) .. kept .. added, 'PX', s.limit.lifetime)
  else
    call('SETRANGE', s.key, HEADER + s.count * ENTRY, added)
    call('SETRANGE', s.key, '0', pack('<ddddd', s.now, s.skew, total, first, count))
    call('PEXPIRE', s.key, s.limit.lifetime)
  end
end
-- It rewrites the entries from the charge's on, which are few. The caller has saved the state, and loads it again.
function sliding.undo(s, cost, stamp)
  local from = s.count
  while from > s.first and entry(s, from - 1) >= stamp do from = from - 1 end
  local rest, count, taken = {}, from, 0
  for i = from, s.count - 1 do
    local at, before = entry(s, i)
    local size = (select(2, entry(s, i + 1)) - before) % WRAP
    local part = at == stamp and math.min(size, cost - taken) or 0
    if size > part then rest[#rest + 1], count = pack('<dd', at, (before - taken) % WRAP), count + 1 end
    taken = taken + part
  end
  if taken == 0 then return end
  call('SETRANGE', s.key, HEADER + from * ENTRY, table.concat(rest))
  call('SETRANGE', s.key, '0', pack('<ddddd', s.now, s.skew, (s.total - taken) % WRAP, s.first, count))
end

-- A sorted set of leases by their time. The member "used" has the sum of their slots, as a score below all times.
local concurrent = {}
local function slots_of(member) return (select(2, unpack('<dd', member))) end

function concurrent.load(limit, key)
  local s = start(limit, key, clock, 0)
  s.used = -(call('ZSCORE', key, 'used') or -1) - 1
  local cutoff = format('%.0f', s.now - limit.window)
  if s.used > 0 and s.now >= limit.window then
    for _, member in ipairs(call('ZRANGEBYSCORE', key, '0', cutoff)) do
      s.used, s.changed = s.used - slots_of(member), true
    end
    if s.changed then call('ZREMRANGEBYSCORE', key, '0', cutoff) end
  end
  -- If the server's clock was set back, the leases of a process that died would last until it had caught up.
  if s.used > 0 and own_clock then
    for _, member in ipairs(call('ZRANGEBYSCORE', key, format('(%.0f', s.now), '+inf')) do
      call('ZADD', key, s.now, member)
    end
  end
  return s
end
function concurrent.falls_to(s, level)
  local leases = call('ZRANGEBYSCORE', s.key, '0', '+inf', 'WITHSCORES', 'LIMIT', '0', s.used - level)
  local held = s.used
  for i = 1, #leases, 2 do
    held = held - slots_of(leases[i])
    if held <= level then return leases[i + 1] + s.limit.window end
  end
  return s.now
end
function concurrent.charge(s, cost, serial) call('ZADD', s.key, s.now, pack('<dd', serial, cost)) end
function concurrent.undo(s, cost, _, serial)
  if call('ZREM', s.key, pack('<dd', serial, cost)) == 0 then return false end
  s.used, s.changed = s.used - cost, true
  return true
end
function concurrent.save(s)
  if s.used == 0 then return call('DEL', s.key) end
  call('ZADD', s.key, -s.used - 1, 'used')
  call('PEXPIRE', s.key, s.limit.lifetime)
end

local rules = { [0] = sliding, fixed, gcra, concurrent }
for _, limit in ipairs(limits) do limit.rule = rules[limit.algorithm] end

local states, loaded = {}, {}

local function save(s)
  if s.changed then
    s.limit.rule.save(s)
  elseif s.refused and s.limit.rule ~= gcra then
    -- The window may have been made longer since the key was written.
    call('PEXPIRE', s.key, s.limit.lifetime)
  end
  s.changed = false
end

local function load_state(limit, key)
  if states[key] then save(states[key]) end
  local s = limit.rule.load(limit, key)
  states[key], loaded[#loaded + 1] = s, s
  return s
end

local function charge(s, cost, serial)
  s.limit.rule.charge(s, cost, serial)
  s.used, s.changed = s.used + cost, true
end

-- "ahead" is what the group's earlier operations ask of the same counter.
local function answer(s, cost, ahead, charged)
  local limit, used = s.limit, s.used
  local capacity, verdict, retry, reset = limit.capacity, 0, 0, 0
  local remaining = used < capacity and capacity - used or 0
  if used > 0 and capacity > 0 then reset = limit.rule.falls_to(s, (used < capacity and used or capacity) - 1) - s.now end
  local lag = own_clock and 0 or s.now - clock
  cost = cost + ahead
  if cost > capacity then
    verdict = 2
  elseif cost > remaining then
    s.refused = true
    verdict, retry = 1, (cost == remaining + 1 and reset or limit.rule.falls_to(s, capacity - cost) - s.now) + lag
  end
  return pack('<BBdddd', verdict, charged, remaining, retry, used > 0 and capacity > 0 and reset + lag or 0, s.now)
end

local function correct(s, op, amount, stamp, serial)
  local limit = s.limit
  if op == UNDO and limit.rule == sliding then
    save(s)
    sliding.undo(sliding.load(limit, s.key), amount, stamp)
    states[s.key] = nil
  elseif op == UNDO then
    limit.rule.undo(s, amount, stamp, serial)
  elseif op == RENEW or op == KEEP then
    if not concurrent.undo(s, amount, stamp, serial) and op == RENEW then return pack('<BBdddd', 1, 0, 0, 0, 0, s.now) end
    charge(s, amount, serial)
  elseif op == BOOK then
    local reply = answer(s, amount, 0, 1)
    charge(s, amount)
    return reply
  elseif op == ADJUST and amount < 0 then
    gcra.refund(s, math.min(-amount, s.used) * limit.unit)
  else
    local most = limit.rule == gcra and math.max(limit.capacity, floor(2 ^ 52 / limit.unit)) or 2 ^ 48
    local more = math.min(op == ADJUST and amount or limit.capacity - amount - s.used, most - s.used)
    if more > 0 then
      charge(s, more)
      return pack('<BBdddd', 0, 0, more, 0, 0, s.now)
    end
  end
  return pack('<BBdddd', 0, 0, 0, 0, 0, s.now)
end

local group, costs, aheads, serials, takes, blocked = {}, {}, {}, {}, {}, false
for i = first, #KEYS do
  local op, ends_group, limit, amount, stamp, serial = unpack('<BBHddd', operations, i * 28 - 27)
  local s = states[KEYS[i]]
  if not s or s.limit ~= limits[limit] then s = load_state(limits[limit], KEYS[i]) end
  local capacity, used = s.limit.capacity, s.used + amount
  if op == TAKE and ends_group == 1 and first == i and amount > 0 and used <= capacity and s.now == clock then
    -- The usual case, without the bookkeeping of a group.
    local rule = s.limit.rule
    rule.charge(s, amount, serial)
    s.used, s.changed, first = used, true, i + 1
    replies[i] = pack('<BBdddd', 0, 1, capacity - used, 0, rule.falls_to(s, used - 1) - clock, clock)
  elseif op > PEEK then
    replies[i], first = correct(s, op, amount, stamp, serial), i + 1
  else
    local ahead = 0
    for j = first, i - 1 do
      if group[j] == s and takes[j] then ahead = ahead + costs[j] end
    end
    local fits = used + ahead <= capacity or amount + ahead == 0
    group[i], costs[i], aheads[i], serials[i], takes[i] = s, amount, ahead, serial, fits
    blocked = blocked or op == PEEK or (op == TAKE and not fits)
    if ends_group == 1 then
      for j = first, i do
        if blocked or not takes[j] then replies[j] = answer(group[j], costs[j], aheads[j], 0) end
      end
      for j = first, blocked and 0 or i do
        if takes[j] then
          if costs[j] > 0 then charge(group[j], costs[j], serials[j]) end
          replies[j] = answer(group[j], 0, 0, costs[j] > 0 and 1 or 0)
        end
      end
      first, blocked = i + 1, false
    end
  end
end
for i = 1, #loaded do save(loaded[i]) end
return whole_reply()
