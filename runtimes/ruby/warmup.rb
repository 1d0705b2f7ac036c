# frozen_string_literal: true

# Each child loads this before its call arrives. It must leave nothing behind.
begin
  Kernel.exit if ->(x) { { x: [x, "#{x}"] } }.call(1.5)
rescue SystemExit
  nil
end
