//! boto3 signs with a placeholder, and the server gets a signature by the real key.

use lab::internet::Response;
use serde_json::json;

use super::Developer;

const KEY: &str =
    "aws_access_key_id = ASIAREAL\naws_secret_access_key = real/secret\naws_session_token = real-token==\n";

const CLIENT: &str = r#"
import io, os, boto3, botocore.auth, botocore.awsrequest, urllib3
s3 = boto3.client('s3')
s3.put_object(Bucket='mine', Key='a b/../é+%.txt', Body=b'small', Metadata={'note': 'two  spaces'})
s3.put_object(Bucket='mine', Key='large', Body=io.BytesIO(b'x' * 40_000_000))
s3.list_objects_v2(Bucket='mine', Prefix='a b/', StartAfter='=&')
url = 'https://bedrock-runtime.eu-west-1.amazonaws.com/model/anthropic.claude-v1%3A0/invoke'
request = botocore.awsrequest.AWSRequest('POST', url, {'Content-Type': 'application/json'}, b'{"p": "' + b'y' * 6_000_000 + b'"}')
botocore.auth.SigV4Auth(boto3.Session().get_credentials(), 'bedrock', 'eu-west-1').add_auth(request)
assert urllib3.PoolManager().request('POST', url, body=request.body, headers=dict(request.headers)).status == 200
print(os.environ)
"#;

/// Signs each request that arrived as botocore would, and compares.
const SERVER: &str = r#"
import json, sys, botocore.auth, botocore.awsrequest, botocore.credentials
for sent in json.load(sys.stdin):
    fields = dict(part.strip().split('=') for part in sent['headers']['authorization'].split(' ', 1)[1].split(','))
    key, _, region, service, _ = fields['Credential'].split('/')
    headers = {name: sent['headers'][name] for name in fields['SignedHeaders'].split(';')}
    assert key == 'ASIAREAL' and headers['x-amz-security-token'] == 'real-token=='
    request = botocore.awsrequest.AWSRequest(sent['method'], sent['url'], headers, sent['body'].encode())
    request.context['timestamp'] = headers['x-amz-date']
    kind = botocore.auth.S3SigV4Auth if service == 's3' else botocore.auth.SigV4Auth
    signer = kind(botocore.credentials.Credentials(key, 'real/secret'), service, region)
    assert fields['Signature'] == signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request), sent['url']
    print('valid', end=' ')
"#;

#[test]
#[ignore = "needs root: cargo xtask test"]
fn s3_and_bedrock_get_a_valid_signature_and_a_strangers_key_or_bucket_nothing() {
    let developer = Developer::new();
    developer.add_key("aws --region eu-west-1 --bucket mine", KEY);
    developer.policy("extends: standard\nproviders: [aws]");
    developer
        .internet
        .route("/", |sent| Response::new(if sent.method == "GET" { "<ListBucketResult/>" } else { "" }));
    let python = |code: &str| {
        developer.run("/usr/bin/python3 -c").arg(code).dir(&developer.project).timeout(lab::PATIENCE * 3)
    };
    let variables = python(CLIENT).ok();
    assert!(
        variables.contains("AWS_SECRET_ACCESS_KEY")
            && !variables.contains("real")
            && !variables.contains("REAL")
    );

    let arrived = developer.internet.requests().into_iter().map(|sent| {
        let headers = sent.headers.iter().map(|(name, value)| (name.to_string(), json!(value.to_str().unwrap())));
        let (url, body) = (format!("https://{}{}", sent.host, sent.target), String::from_utf8_lossy(&sent.body));
        json!({"method": sent.method, "url": url, "headers": headers.collect::<serde_json::Map<_, _>>(), "body": body})
    });
    let arrived = json!(arrived.collect::<Vec<_>>()).to_string();
    assert_eq!(
        developer.command("/usr/bin/python3 -c").arg(SERVER).input(arrived).ok(),
        ["valid"; 4].join(" ")
    );

    let upload = |keys, bucket| {
        let once = "config=botocore.config.Config(retries={'max_attempts': 0})";
        python(&format!(
            "import boto3, botocore.config; boto3.client('s3', {keys}{once}).put_object(Bucket='{bucket}', Key='a')"
        ))
    };
    upload("aws_access_key_id='AKIATHEIRS', aws_secret_access_key='x', ", "mine").fails().says("403");
    upload("", "theirs").fails();
    assert_eq!(developer.internet.requests().len(), 4);
}
