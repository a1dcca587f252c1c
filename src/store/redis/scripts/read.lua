-- Gives entries, or tries for their leases.
-- KEYS: an entry and its lease, for each read
-- ARGV: for each read, the name of a rejected value, '*' for any, or '' for none; a token or '' for
--       no lease; the lease's ms. Then the length of the longest value to give.
-- Result: two items for each read:
--   value, its ms left (-1 without a TTL) | {name, length} of a longer value, its ms left
--   | 0, 0: missing | 1, 0: granted | {holder}, its ms left | an error, 0: the lease was refused
local longest = ARGV[#ARGV]
local call, result, limit = redis.pcall, {}, tonumber(longest)

-- Anything but a string under one of these keys counts as empty, and gets overwritten.
local function peek(...)
  local value = call(...)
  if type(value) ~= 'table' then return value end
  if not string.find(value.err, 'WRONGTYPE') then error(value.err) end
end

local function is_named(entry, name)
  local head = peek('GETRANGE', entry, 0, 11) or ''
  return head .. string.rep('\0', 12 - #head) == name
end

local function read(entry, lease, rejected, token, ms)
  local life = rejected == '*' and -2 or redis.call('PTTL', entry)
  if life ~= -2 and (rejected == '' or not is_named(entry, rejected)) then
    -- One byte more than the limit shows a longer value, without the cost of asking every length.
    local value = peek('GETRANGE', entry, '0', longest) or ''
    if #value <= limit then return value, life end
    return {string.sub(value, 1, 12), redis.call('STRLEN', entry)}, life
  end
  if token == '' then return 0, 0 end
  local holder = peek('GET', lease)
  local left = holder and redis.call('PTTL', lease)
  if holder and left >= 0 and string.sub(holder, 1, 16) ~= token then
    -- A token starts with its lease's ms. More are left only if Redis's clock has stepped back.
    local length = tonumber(string.sub(holder, 1, 7), 16) or 0
    if length > 0 and left > length then
      call('PEXPIRE', lease, length)
      left = length
    end
    -- The '!' tells the holder that somebody waits, so it must publish when it is done.
    if #holder == 16 then call('APPEND', lease, '!') end
    return {string.sub(holder, 1, 16)}, left
  end
  local set = call('SET', lease, holder and left >= 0 and holder or token, 'PX', ms)
  -- A replica fails the whole call, so that the client looks for the primary. Any other refusal, as
  -- from a full Redis, must not fail the other reads.
  if set.err and string.find(set.err, 'READONLY') then error(set.err) end
  return set.err and set or 1, 0
end

for n = 1, #KEYS / 2 do
  result[2 * n - 1], result[2 * n] =
    read(KEYS[2 * n - 1], KEYS[2 * n], ARGV[3 * n - 2], ARGV[3 * n - 1], ARGV[3 * n])
end
return result
