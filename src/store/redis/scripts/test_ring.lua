-- Publishes a message, for a process to see whether it arrives.
-- KEYS: any, since some servers refuse a script without one
-- ARGV: the channel; the message
-- Result: 0
ring(ARGV[1], ARGV[2])
return 0
