<?php

/** Installs a tool's dependencies with Composer. With no scripts or plugins, no package's code runs. */

declare(strict_types=1);

namespace Toolcell;

define('PROJECT', sys_get_temp_dir() . '/project');
define('VENDOR', getenv('TOOLCELL_SCRATCH') . '/packages/vendor');

function quit(string $reason): never
{
    fwrite(STDERR, "$reason\n");
    exit(1);
}

function findComposer(): string
{
    foreach (explode(':', (string) getenv('PATH')) as $folder) {
        if (is_executable("$folder/composer")) {
            return "$folder/composer";
        }
    }
    quit('PHP dependencies need Composer beside the server: apt-get install composer unzip.');
}

/** @return array<string, string> a constraint for each name */
function requirements(array $dependencies): array
{
    $wanted = [];
    foreach ($dependencies as $text) {
        $parts = preg_split('/[: ]+/', $text, 2);
        $name = strtolower($parts[0]);
        if (isset($wanted[$name])) {
            quit("$name is listed twice. Give it one constraint, such as \">=1.2 <1.5\".");
        }
        $wanted[$name] = $parts[1] ?? '*';
    }
    return $wanted;
}

/** @return array<string, string> a version for each name */
function locked(): array
{
    $lines = is_file('lock') ? file('lock', FILE_IGNORE_NEW_LINES) : [];
    return array_column(array_map(fn ($line) => explode(' ', $line), $lines), 1, 0);
}

/** Returns the URL without its password, which Composer would copy to files that tools can read. */
function logIn(string $index): string
{
    $url = parse_url($index);
    if (!isset($url['user'])) {
        return $index;
    }
    $origin = $url['host'] . (isset($url['port']) ? ":$url[port]" : '');
    $login = ['username' => rawurldecode($url['user']), 'password' => rawurldecode($url['pass'] ?? '')];
    putenv('COMPOSER_AUTH=' . json_encode(['http-basic' => [$origin => $login]]));
    return "$url[scheme]://$origin" . ($url['path'] ?? '');
}

function manifest(array $require, string $index): array
{
    $config = [
        'vendor-dir' => VENDOR,
        'allow-plugins' => false,
        // Composer 2.9 would refuse a locked version from the day that it gets an advisory.
        'audit' => ['block-insecure' => false],
        'notify-on-install' => false,
        'secure-http' => !str_starts_with($index, 'http://'),
    ];
    $repositories = $index ? [['type' => 'composer', 'url' => logIn($index)], ['packagist' => false]] : [];
    return compact('require', 'config', 'repositories');
}

/** Composer puts the cause first and general advice last, but the error is the end of the output. */
function explain(string $output): string
{
    if (preg_match('/(?:requires|require) (\S+?),? .*could not be found in any version/', $output, $match)) {
        return "the index has no package \"$match[1]\". Check the name.";
    }
    if (preg_match('/^  Problem 1\n((?:    - .*\n)+)/m', $output, $match)) {
        return 'no versions fit: ' . preg_replace('/\s*^    - /m', ' ', trim($match[1], " -\n"));
    }
    if (preg_match('/^In \S+ line \d+:\s+((?:.*\S.*\n)+)/m', $output, $match)) {
        return 'Composer failed: ' . preg_replace('/\s+/', ' ', trim($match[1]));
    }
    return 'Composer failed: ' . trim(substr($output, -800));
}

function update(string $composer): void
{
    $flags = ['--no-scripts', '--no-plugins', '--no-dev', '--prefer-dist', '--optimize-autoloader'];
    $plain = ['--no-interaction', '--no-progress', '--no-ansi'];
    $environment = getenv() + [
        'COMPOSER_NO_AUDIT' => '1',
        'COMPOSER_ROOT_VERSION' => '1.0.0',
        'COLUMNS' => '1000', // Or errors are wrapped in mid-word.
    ];
    $streams = [1 => ['pipe', 'w'], 2 => ['redirect', 1]];
    $process = proc_open([$composer, 'update', ...$flags, ...$plain], $streams, $pipes, PROJECT, $environment);
    for ($output = ''; ($line = fgets($pipes[1])) !== false; $output .= $line) {
        // Progress only: the rest is about files and commands that the tool's author does not have.
        if (preg_match('/^  - (Downloading|Installing) |^ +Failed /', $line)) {
            echo ltrim($line, ' -');
        }
    }
    if (proc_close($process) !== 0) {
        quit(explain($output));
    }
}

$composer = findComposer();
$require = locked() + requirements(array_slice($argv, 1));
mkdir(PROJECT);
file_put_contents(PROJECT . '/composer.json', json_encode(manifest($require, (string) getenv('TOOLCELL_INDEX'))));
update($composer);
// Not composer.lock itself: its URLs would outlive a change of index.
$packages = json_decode(file_get_contents(PROJECT . '/composer.lock'), true)['packages'];
$versions = implode(array_map(fn ($package) => "$package[name] $package[version]\n", $packages));
file_put_contents('lock', $versions);
file_put_contents('versions', $versions);
