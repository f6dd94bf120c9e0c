//! AWS Signature Version 4.

use std::time::SystemTime;

use hyper::header::{HeaderMap, HeaderValue, InvalidHeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use ring::{digest, hmac};
use stockade_envguard::Secret;

/// Every byte but the unreserved ones.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const SERVICE: &str = "bedrock";

/// One of AWS's access keys.
#[derive(Clone, PartialEq)]
pub(super) struct AwsKey {
    pub(super) id: Secret,
    pub(super) secret: Secret,
    pub(super) session: Option<Secret>,
}

/// A request as it will be sent.
pub(super) struct Signable<'r> {
    pub(super) method: &'r str,
    pub(super) host: &'r str,
    /// The path and query.
    pub(super) path: &'r str,
    pub(super) body: &'r [u8],
    pub(super) region: &'r str,
    pub(super) time: SystemTime,
}

impl AwsKey {
    /// Adds the date, the session's token and the signature.
    pub(super) fn sign(
        &self,
        request: &Signable<'_>,
        headers: &mut HeaderMap,
    ) -> Result<(), InvalidHeaderValue> {
        let time = humantime::format_rfc3339_seconds(request.time).to_string();
        let time = time.replace(['-', ':'], "");
        // In the order of their names.
        let mut signed = vec![
            ("content-type", "application/json"),
            ("host", request.host),
            ("x-amz-date", &time),
        ];
        let session = self.session.as_ref();
        signed.extend(session.map(|token| ("x-amz-security-token", token.expose())));
        let names = Vec::from_iter(signed.iter().map(|(name, _)| *name)).join(";");
        let lines = signed
            .iter()
            .map(|(name, value)| format!("{name}:{value}\n"));

        let (path, query) = request.path.split_once('?').unwrap_or((request.path, ""));
        // The path is escaped as it stands, so its own escapes are escaped again.
        let path = path.split('/').map(|segment| escaped(segment.as_bytes()));
        let canonical = [
            request.method,
            &Vec::from_iter(path).join("/"),
            &canonical_query(query),
            &String::from_iter(lines),
            &names,
            &sha256(request.body),
        ];
        let scope = [&time[..8], request.region, SERVICE, "aws4_request"];
        let to_sign = format!(
            "AWS4-HMAC-SHA256\n{time}\n{}\n{}",
            scope.join("/"),
            sha256(canonical.join("\n").as_bytes())
        );
        let first = format!("AWS4{}", self.secret.expose()).into_bytes();
        let signature = scope
            .into_iter()
            .chain([&*to_sign])
            .fold(first, |key, text| {
                let key = hmac::Key::new(hmac::HMAC_SHA256, &key);
                hmac::sign(&key, text.as_bytes()).as_ref().to_vec()
            });
        let authorization = format!(
            "AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={names}, Signature={}",
            self.id.expose(),
            scope.join("/"),
            hex::encode(signature)
        );
        signed.push(("authorization", &authorization));
        for (name, value) in signed {
            headers.insert(name, HeaderValue::try_from(value)?);
        }
        Ok(())
    }
}

fn canonical_query(query: &str) -> String {
    let plain = |text| escaped(&Vec::from_iter(percent_decode_str(text)));
    let pairs = query.split('&').filter(|pair| !pair.is_empty());
    let mut pairs = Vec::from_iter(pairs.map(|pair| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        (plain(name), plain(value))
    }));
    pairs.sort();
    Vec::from_iter(pairs.iter().map(|(name, value)| format!("{name}={value}"))).join("&")
}

fn escaped(bytes: &[u8]) -> String {
    percent_encode(bytes, ESCAPED).to_string()
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The signatures are those that botocore 1.43 makes for the same requests.
    #[test]
    fn signatures_are_those_of_botocore() {
        for (method, path, body, session, signature) in [
            (
                "POST",
                "/model/us.anthropic.claude-haiku-4-5-20251001-v1:0/invoke",
                r#"{"max_tokens":1}"#,
                None,
                ", Signature=7f55ec600f15a8dd55d5e0a253709d313774fcff577cc34bef8bd3bf73d7bf2f",
            ),
            (
                "POST",
                "/base/model/arn:aws:bedrock:eu-west-1:123456789012:application-inference-profile%2Fa1b2/converse-stream",
                r#"{"é":1}"#,
                Some("decoy/session+token=="),
                ";x-amz-security-token, Signature=4ed1422703b6201291b471afae0386faeaffff164e58efcba6bd19c55a1093bb",
            ),
            (
                "GET",
                "/inference-profiles?type=SYSTEM_DEFINED&nextToken=a%2Fb%3D&maxResults=5",
                "",
                None,
                ", Signature=c9db9b0d6fac9fca45e1ce2cd18186fccdf50e8c132538b6611b9fd5141e102e",
            ),
        ] {
            let key = AwsKey {
                id: Secret::new("DECOYKEYID"),
                secret: Secret::new("decoy/secret+key"),
                session: session.map(Secret::new),
            };
            let request = Signable {
                method,
                host: "bedrock-runtime.eu-west-1.amazonaws.com",
                path,
                body: body.as_bytes(),
                region: "eu-west-1",
                time: SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(1_700_000_000),
            };
            let mut headers = HeaderMap::new();
            key.sign(&request, &mut headers).unwrap();
            let start = "AWS4-HMAC-SHA256 Credential=DECOYKEYID/20231114/eu-west-1/bedrock/aws4_request, SignedHeaders=content-type;host;x-amz-date";
            assert_eq!(headers["authorization"], format!("{start}{signature}"));
        }
    }
}
