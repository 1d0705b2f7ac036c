# frozen_string_literal: true

# Chooses versions with RubyGems' resolver and downloads them. No gem is opened here.

require "fileutils"
require "rubygems/remote_fetcher"
require "set"
require_relative "packages"

module Toolcell
  # The gems that the resolver may choose from.
  class Candidates < Gem::Resolver::BestSet
    def initialize(shipped)
      super()
      @shipped = shipped
      @ruled_out = Set.new
    end

    # `unship` and `rule_out` return whether they changed the candidates.
    def unship(name) = @shipped.delete(name)
    def rule_out(gem) = @ruled_out.add?([gem.name, gem.version])

    def find_all(request)
      spec = @shipped[request.name]
      return [Gem::Resolver::InstalledSpecification.new(self, spec)] if spec && request.match?(spec)

      super.select do |found|
        !@ruled_out.include?([found.name, found.version]) &&
          found.required_ruby_version.satisfied_by?(Gem.ruby_version) &&
          found.required_rubygems_version.satisfied_by?(Gem.rubygems_version)
      end
    end
  end

  module Fetch
    class << self
      def run(arguments)
        configure
        direct = arguments.map { |text| dependency(text) }
        locked = File.exist?("lock") ? Packages.rows("lock").to_h : {}
        pins = locked.map { |name, version| Gem::Dependency.new(name, version) }
        chosen = resolve(pins + direct, Candidates.new(shipped(direct, locked)))
        FileUtils.mkdir_p(Packages::DOWNLOADS)
        chosen.grep_v(Gem::Resolver::InstalledSpecification).each { |spec| download(spec) }
        # No platforms or URLs, so that the lock also serves another machine or a mirror.
        versions = chosen.map { |spec| "#{spec.name} #{spec.version}\n" }.join
        %w[lock versions].each { |file| File.write(file, versions) }
      end

      def explain(error)
        wanted = error.dependency.dependency
        # An index answers 404 for a name that it does not have.
        problem = error.errors.to_a.map(&:error).find { |cause| !cause.message.include?(" 404 ") }
        return "cannot read the gem index: #{problem.message}" if problem

        version = " #{wanted.requirement}" unless wanted.requirement.none?
        needed = ", which #{error.dependency.requester.full_name} needs" if error.dependency.requester
        "the index has no gem \"#{wanted.name}#{version}\" for Ruby #{RUBY_VERSION}#{needed}. " \
          "Check the name and version."
      end

      private

      # Unlike plain Net::HTTP, RubyGems uses the proxy variables for a loopback index too.
      def configure
        index = ENV["TOOLCELL_INDEX"]
        Gem.sources = ["#{index.chomp("/")}/"] if index
        Gem.configuration.ssl_ca_cert = ENV["SSL_CERT_FILE"] if ENV["SSL_CERT_FILE"]
      end

      def dependency(text)
        name, versions = text.split(/[: ]+|(?=[<>=!~])/, 2)
        Gem::Dependency.new(name, *versions.to_s.split(","))
      end

      # Ruby's own json, date and so on will do for other gems, and need no compiler.
      def shipped(direct, locked)
        specs = Gem::Specification.select(&:default_gem?)
        specs.select! { |spec| locked[spec.name] == spec.version.to_s } if locked.any?
        specs.to_h { |spec| [spec.name, spec] }.except(*direct.map(&:name))
      end

      # Each gem comes after those that it needs.
      def resolve(dependencies, candidates)
        Gem::Resolver.new(dependencies, candidates).resolve.map(&:spec)
      rescue Gem::UnsatisfiableDependencyError => e
        # The resolver stops here, though an older version of the gem that asked may do.
        first ||= e
        retry if e.dependency.requester && candidates.rule_out(e.dependency.requester)
        raise first
      rescue Gem::DependencyResolutionError => e
        retry if candidates.unship(e.conflict.failed_dep.name)
        raise
      end

      def download(spec)
        file = "#{Gem::NameTuple.new(spec.name, spec.version, spec.platform.to_s).full_name}.gem"
        puts "downloading #{file}"
        content = Gem::RemoteFetcher.fetcher.fetch_path(Gem.sources.first.uri + "gems/#{file}")
        File.binwrite(Packages.download(spec.name), content)
      end
    end
  end
end

$stdout.sync = true
begin
  Toolcell::Fetch.run(ARGV)
rescue Gem::UnsatisfiableDependencyError => e
  abort Toolcell::Fetch.explain(e)
rescue Gem::DependencyResolutionError => e
  abort "no versions of these gems fit together: #{e.message.lines.first}"
rescue Gem::Exception, Gem::Requirement::BadRequirementError, Net::ProtocolError => e
  abort "cannot fetch the gems: #{e.message}"
end
