const SECRET_NAME =
  /^(\.env(\..+)?|.+\.env|\.netrc|\.npmrc|\.pypirc|\.pgpass|\.git-credentials|id_(rsa|dsa|ecdsa|ed25519)|credentials(\.json)?|secrets?\.(json|ya?ml|toml)|service[-_]?account.*\.json|kubeconfig|.+\.(pem|key|p12|pfx|jks|keystore|tfstate))$/i;
const TEMPLATE = /[._-](example|sample|template|dist)\b/i;
/** Installed packages are full of test keys and certificate bundles, and warning of those would bury a real one. */
const INSTALLED = /(^|\/)(node_modules|site-packages|vendor|\.git)\//;

/** Judges by name alone. */
export function looksSecret(path: string): boolean {
  const name = path.slice(path.lastIndexOf("/") + 1);
  return SECRET_NAME.test(name) && !TEMPLATE.test(name) && !INSTALLED.test(path);
}

/** What comes before the "@" of a URL. */
const USER_INFO = /([a-z][a-z\d+]{1,15}):\/\/([^\s/"]+)@/gi;
/** Hosts also take a token in the place of a user's name. Tokens are long, and unlike names have digits. */
const TOKEN = /^(?:gh[pousr]_|github_pat_|glpat-|hf_)|^(?=.*\d)[\w=+%-]{20,}$/;
/** A value that starts with "$" is one that a helper takes from its environment. */
const SECRET_SETTING =
  /extraheader[ \t]*=[ \t"]*[\w-]{0,40}(?:authorization|token|key|secret|cookie)[\w-]{0,40}:|\b(?:password|smtppass|token)[ \t]*=[ \t"'\\]*[^\s"'\\$]/i;

/** Judges the text of a git configuration or credentials file. Comments count, since they are stored too. */
export function holdsGitCredential(text: string): boolean {
  for (const [, scheme = "", userInfo = ""] of text.matchAll(USER_INFO)) {
    const [user = "", password] = userInfo.split(":");
    if (password ? !password.startsWith("$") : /http/i.test(scheme) && TOKEN.test(user)) return true;
  }
  return SECRET_SETTING.test(text);
}
