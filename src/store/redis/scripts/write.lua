-- Stores an entry if the claim holds, ends the lease, and rings those who wait.
-- KEYS: the entry; its lease
-- ARGV: the channel; the ring; a token, or else ''; the name of the value to replace, or else '';
--       the entry; its ms
-- Result: 1 if the entry is stored, else 0
local entry, lease, token = KEYS[1], KEYS[2], ARGV[3]

local function stored()
  return redis.pcall('GETRANGE', entry, 0, 11)
end

local allowed, waited
if token == '' then
  local name = stored()
  allowed = name == '' or name == ARGV[4]
else
  local holder = redis.call('GETRANGE', lease, 0, 16)
  allowed = string.sub(holder, 1, 16) == token
  -- A lease that was lost took its mark with it.
  waited = #holder > 16 or holder == ''
  if allowed then redis.call('DEL', lease) end
end
if allowed then redis.call('SET', entry, ARGV[5], 'PX', ARGV[6]) end
if waited then redis.pcall('PUBLISH', ARGV[1], ARGV[2]) end
-- The second test is for a call that is repeated after a lost reply.
return (allowed or stored() == string.sub(ARGV[5], 1, 12)) and 1 or 0
