# frozen_string_literal: true

module Toolcell
  module Imports
    # A module that was mixed in cannot be taken out. Two standard libraries do so that many others
    # need: pp to Object, and optparse to ARGV. That step is left for the child.
    module Mixins
      @postponed = []

      class << self
        def postpone
          @parent = true
          intercept(Object, :include)
          intercept(ARGV, :extend)
          yield
          Object.singleton_class.remove_method(:include)
          ARGV.singleton_class.remove_method(:extend)
          @parent = false
        end

        # A lambda for each step that was postponed since the last call.
        def take = @postponed.slice!(0..).map { |step| -> { step.call unless @parent } }

        private

        def intercept(target, name)
          postponed = @postponed
          target.define_singleton_method(name) do |*mixins|
            next super(*mixins) unless equal?(target) && caller_locations(1, 1).first.path.start_with?(*STANDARD)

            postponed << -> { target.send(name, *mixins) }
            self
          end
        end
      end
    end
  end
end
