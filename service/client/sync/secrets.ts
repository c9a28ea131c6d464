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
