-- Stores an entry if the claim holds, ends the lease, and rings those who wait.
-- KEYS: the entry; its lease, if there is a token; a draft, if the entry was sent in parts
-- ARGV: the channel; the ring; a token, or else ''; the name of the value to replace, '*' for
--       any, or else ''; the entry, or only its name if there is a draft; its ms
-- Result: 1 if the entry is stored, else 0
local entry, lease, draft, token = KEYS[1], KEYS[2], KEYS[3], ARGV[3]

local function stored()
  return redis.pcall('GETRANGE', entry, '0', '11') or ''
end

local allowed, waited
if token == '' then
  local name = stored()
  allowed = name == '' or name == ARGV[4] or ARGV[4] == '*'
else
  local holder = redis.call('GETRANGE', lease, '0', '16') or ''
  allowed = string.sub(holder, 1, 16) == token
  -- A '!' after the token means that somebody waits. If the lease is gone, somebody may.
  waited = #holder > 16 or holder == ''
  if allowed then redis.call('DEL', lease) end
end
if not draft then
  if allowed then redis.call('SET', entry, ARGV[5], 'PX', ARGV[6]) end
elseif allowed and redis.call('STRLEN', draft) > 0 then
  redis.call('RENAME', draft, entry)
  redis.call('PEXPIRE', entry, ARGV[6])
else
  allowed = false
  redis.call('UNLINK', draft)
end
if waited then ring(ARGV[1], ARGV[2]) end
-- The second test is for a call that is repeated after a lost reply.
return (allowed or stored() == string.sub(ARGV[5], 1, 12)) and 1 or 0
