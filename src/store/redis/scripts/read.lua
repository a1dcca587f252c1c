-- Gives entries, or tries for their leases.
-- KEYS: an entry and its lease, for each read
-- ARGV: for each read, the name of a rejected value or ''; a token or '' for no lease; the lease's ms
-- Result: two items for each read:
--   value, its ms left (-1 without a TTL) | 0, 0: missing | 1, 0: granted | {holder}, its ms left
--   | an error, 0: the lease could not be written
local call, result = redis.pcall, {}

-- Anything but a string under one of these keys counts as nothing, and gets overwritten.
local function get(key)
  local value = call('GET', key)
  if type(value) ~= 'table' then return value end
  if not string.find(value.err, 'WRONGTYPE') then error(value.err) end
end

local function name(value)
  local head = string.sub(value, 1, 12)
  return head .. string.rep('\0', 12 - #head)
end

local function read(entry, lease, rejected, token, ms)
  local value = get(entry)
  if value and (rejected == '' or name(value) ~= rejected) then
    return value, redis.call('PTTL', entry)
  end
  if token == '' then return 0, 0 end
  local holder = get(lease)
  local left = holder and redis.call('PTTL', lease)
  if holder and left >= 0 and string.sub(holder, 1, 16) ~= token then
    -- The mark tells the holder that somebody waits for the doorbell.
    if #holder == 16 then call('APPEND', lease, '!') end
    return {string.sub(holder, 1, 16)}, left
  end
  -- A refusal, as from a full Redis, must not fail the other reads.
  local set = call('SET', lease, holder and left >= 0 and holder or token, 'PX', ms)
  return set.err and set or 1, 0
end

for n = 1, #KEYS / 2 do
  result[2 * n - 1], result[2 * n] =
    read(KEYS[2 * n - 1], KEYS[2 * n], ARGV[3 * n - 2], ARGV[3 * n - 1], ARGV[3 * n])
end
return result
