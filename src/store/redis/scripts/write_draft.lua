-- Adds a part to a rebuild's draft, which expires unless it is swapped in.
-- KEYS: the draft
-- ARGV: the header; the part's offset after it; the part
-- Result: 1, or 0 if an earlier part is gone
local draft, offset = KEYS[1], #ARGV[1] + tonumber(ARGV[2])
if ARGV[2] == '0' then
  redis.call('SET', draft, ARGV[1])
elseif redis.call('STRLEN', draft) < offset then
  return 0
end
redis.call('PEXPIRE', draft, 60000)
redis.call('SETRANGE', draft, offset, ARGV[3])
return 1
