import { codeOf } from "../../common/errors.js";

/** Node's codes for a certificate that no trusted authority signed. */
const UNTRUSTED = /SELF_SIGNED|^UNABLE_TO_(GET_ISSUER_CERT|VERIFY_LEAF)|^CERT_UNTRUSTED/;

export const TRUST_BY_FILE = "Set NODE_EXTRA_CA_CERTS to a file with the certificate of the server's authority";

/** The fix for a TLS connection that was refused for its certificate. `variable` holds the server's URL. */
export function certificateFix(error: unknown, variable: string, howToTrust = TRUST_BY_FILE): string | undefined {
  const code = codeOf(error) ?? "";
  if (UNTRUSTED.test(code)) return howToTrust;
  if (code === "ERR_TLS_CERT_ALTNAME_INVALID") return `In ${variable}, use a host name that the certificate lists`;
  if (/^CERT_(HAS_EXPIRED|NOT_YET_VALID)/.test(code))
    return "Renew the server's certificate, or correct this machine's clock";
  return undefined;
}
