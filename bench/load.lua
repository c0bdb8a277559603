-- For wrk. With no arguments it sends wrk's own GET.
--   fresh [SIZE]             POSTs, each with a new key
--   replay [SIZE]            POSTs that go round 1,000 keys
--   webhook BODY SIGNATURE   new GitHub events
--   users COUNT              GETs from that many callers
--   post FILE                POSTs of that body

local body, head, tail, prefix
local sent, keys = 0, math.huge

local function keyed_request()
  sent = sent + 1
  return head .. prefix .. (sent % keys) .. tail
end

function init(arguments)
  if not arguments[1] then return end
  if arguments[1] == "post" then
    wrk.method, wrk.body, wrk.headers["Content-Type"] = "POST", io.open(arguments[2]):read("*a"), "application/json"
    return
  end
  if arguments[1] == "users" then
    keys, head, prefix, tail = tonumber(arguments[2]), "GET / HTTP/1.1\r\nHost: shop\r\nX-User: ", "user-", "\r\n\r\n"
    request = keyed_request
    return
  end
  keys = arguments[1] == "replay" and 1000 or 2 ^ 52
  prefix = arguments[1] == "replay" and "5f0c2d7e-8a41-4b6c-9d3e-" or string.format("%x-8a41-4b6c-9d3e-", os.time() * 1000 + math.floor(os.clock() * 1e6) % 1000)
  local item = '{"sku":"sku-0001","quantity":2,"price":19.99}'
  body = '{"currency":"eur","items":[' .. string.rep(item .. ",", (tonumber(arguments[2]) or 0) / #item) .. item .. "]}"
  head = "POST /orders HTTP/1.1\r\nHost: shop\r\nX-Api-Key: bench\r\nContent-Type: application/json\r\nIdempotency-Key: "
  tail = "\r\nContent-Length: " .. #body .. "\r\n\r\n" .. body
  if arguments[1] == "webhook" then
    head = "POST /hook HTTP/1.1\r\nHost: shop\r\nX-Hub-Signature-256: sha256=" .. arguments[3] .. "\r\nX-GitHub-Delivery: "
    tail = "\r\nContent-Length: " .. #arguments[2] .. "\r\n\r\n" .. arguments[2]
  end
  request = keyed_request
end

function done(summary)
  local errors = summary.errors
  io.write(string.format('RESULT {"requests":%d,"seconds":%f,"refused":%d,"failed":%d}\n', summary.requests,
    summary.duration / 1e6, errors.status, errors.connect + errors.read + errors.write + errors.timeout))
end
