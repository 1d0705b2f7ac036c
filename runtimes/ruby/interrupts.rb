# frozen_string_literal: true

module Toolcell
  # Lets SIGINT stop a session's step, or a tool's setup. At any other time it does nothing.
  class Interrupts
    # A step may rescue this many, to clean up. The next is a `throw`, which no `rescue` catches.
    RESCUABLE = 2

    def initialize(what = "the step")
      @what = what
      @handler = proc { interrupt if @count }
      Signal.trap("INT", @handler)
    end

    # Returns the block's value, or raises Interrupt.
    def allow
      interrupt = Kernel.catch(self) do
        @count = 0
        return yield
      end
      Kernel.raise interrupt
    ensure
      @count = nil
      Signal.trap("INT", @handler) # The step may have set its own.
    end

    private

    def interrupt
      error = Interrupt.new("#{@what} was interrupted")
      error.set_backtrace(Kernel.caller)
      (@count += 1) > RESCUABLE ? Kernel.throw(self, error) : Kernel.raise(error)
    end
  end
end
