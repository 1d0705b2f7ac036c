# The cell protocol of docs/reference/runtimes.md, with core modules only.
package Harness;    # The tool gets `main` to itself.

use v5.36;
use Fcntl qw(F_SETFD FD_CLOEXEC);
use IO::Handle;
use POSIX qw(dup2 setsid);
use ExactJSON;

# Core Perl wraps none of these. The structs below are the same on both processors.
my %SYSCALLS = (
    x86_64  => { prctl => 157, recvmsg => 47,  wait4 => 61 },
    aarch64 => { prctl => 167, recvmsg => 212, wait4 => 260 },
);
my $LANDLOCK_RESTRICT_SELF = 446;
my $MACHINE = (POSIX::uname)[4];
my $SYS = $SYSCALLS{$MACHINE} or die "no syscall numbers for $MACHINE: add them to $0\n";
my $PR_SET_DUMPABLE = 4;

# Descriptor 3: the supervisor's socket in the parent, and the call's own in the child.
open my $socket, '+<&=:raw', 3 or die "descriptor 3: $!\n";
$socket->autoflush;
my $child_pid;

# The parent

sub serve () {
    set_dumpable(0);
    require s{::}{/}gr . '.pm' for split /,/, $ENV{TOOLCELL_PRELOAD} // '';
    print $socket "ready\n";
    while (my @descriptors = receive_descriptors()) {
        my $pid = fork // die "fork: $!\n";
        exit run_child(@descriptors) if $pid == 0;
        POSIX::close($_) for @descriptors;
        print $socket join(' ', wait_for($pid)), "\n";
    }
}

sub set_dumpable ($flag) {
    syscall($SYS->{prctl}, $PR_SET_DUMPABLE, $flag, 0, 0, 0) == 0 or die "prctl: $!\n";
}

sub receive_descriptors () {
    my ($byte, $control) = ("\0", "\0" x 32);
    my $iovec  = pack 'P Q', $byte, 1;
    my $msghdr = pack 'x16 P Q P Q x8', $iovec, 1, $control, length $control;
    my $count  = syscall $SYS->{recvmsg}, 3, $msghdr, 0;
    die "recvmsg: $!\n" if $count < 0;
    return $count ? unpack('x16 i4', $control) : ();
}

sub wait_for ($pid) {
    my ($status, $rusage) = ("\0" x 4, "\0" x 144);
    syscall($SYS->{wait4}, $pid, $status, 0, $rusage) == $pid or die "wait4: $!\n";
    my ($user_s, $user_us, $system_s, $system_us, $rss) = unpack 'q5', $rusage;
    return unpack('i', $status), ($user_s + $system_s) * 1_000_000 + $user_us + $system_us, $rss;
}

# The child

sub run_child (@descriptors) {
    setsid;
    dup2($descriptors[$_], $_) for 0 .. 3;
    POSIX::close($_) for @descriptors;
    fcntl $socket, F_SETFD, FD_CLOEXEC;
    set_dumpable(1);
    if (my $ruleset = delete $ENV{TOOLCELL_RULESET}) {
        syscall($LANDLOCK_RESTRICT_SELF, 0 + $ruleset, 0) == 0 or die "landlock: $!\n";
        POSIX::close($ruleset);
    }
    srand;
    $_->autoflush for *STDOUT, *STDERR;
    $child_pid = $$;
    print $socket "ready $child_pid\n";

    my $request = ExactJSON::decode(readline($socket) // return 0);
    read $socket, my $input, $request->{input_size};
    while (my ($name, $value) = each $request->{env}->%*) {
        utf8::encode($value);
        $ENV{$name} = $value;
    }
    $. = 0;    # Or `die` would add this socket's line number to the tool's errors.
    my $run = $request->{mode} eq 'script' ? \&run_script : \&run_tool;
    return eval { $run->($request, $input) } // fail('error', $@, $request->{source});
}

sub run_script ($request, $) {
    # `main() unless caller` must find no caller, as under `perl FILE`.
    no warnings 'once';
    local *CORE::GLOBAL::caller = sub : prototype(;$) ($depth = 0) {
        my @frame = CORE::caller($depth + 1);
        return if !@frame || $frame[1] eq __FILE__;
        return wantarray ? @frame : $frame[0];
    };
    return 0 if eval { load($request->{source}); 1 };
    print STDERR my $error = $@;
    die $error;
}

sub run_tool ($request, $input) {
    binmode $_, ':utf8' for *STDOUT, *STDERR;    # The input's strings are characters.
    load($request->{source});
    my @entries = $request->{entries}->@*;
    my ($entry) = grep { defined &{"main::$_->[0]"} } @entries
        or die 'no entry point: define ', join(' or ', map {"`sub $_->[0]`"} @entries), "\n";
    my ($name, $as_text) = ($entry->[0], $entry->[1] eq 'text');

    if ($as_text) { utf8::decode($input) }
    elsif (!eval { $input = ExactJSON::decode($input); 1 }) {
        return fail('invalid_input', $@, $request->{source});
    }
    my $value = main->can($name)->($input);
    if ($as_text && ExactJSON::is_string($value)) {
        utf8::encode($value);
        reply('text', $value);
    }
    else { reply('value', ExactJSON::encode($value)) }
    return 0;
}

sub load ($source) {
    package main;
    $0 = $source;
    unshift @INC, $source =~ s{/[^/]*$}{}r;
    do $source;
    die $@ if $@;
}

sub fail ($kind, $error, $source) {
    # Carp names the harness as the caller of the entry point.
    my $traceback = "$error" =~ s/(?:^\t.*)? at \Q${\__FILE__}\E line \d+.*//gmr;
    my ($line) = $traceback =~ / at \Q$source\E line (\d+)/;
    reply($kind, ExactJSON::encode({
        type      => ref $error || 'die',
        message   => $traceback =~ s/ at \Q$source\E line \d+\.$//mr =~ s/\s+\z//r,
        line      => $line && 0 + $line,
        traceback => $traceback,
    }));
    return 1;
}

sub reply ($kind, $body) {
    return if $$ != $child_pid;
    local ($,, $\);    # The tool may have set print's separators.
    print $socket "$kind ", length $body, "\n", $body;
}

serve();
